"""Snapshots keep their transitions, whatever happens to the store afterwards."""

import copy
import pickle

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

import diskreplay
from tests.machine.machine import Machine
from tests.machine.values import ANY_HANDLE


class Rules(Machine):
    def __init__(self):
        super().__init__()
        self.snapshots = []
        self.cleanups.callback(self.drop_snapshots, keep=0)

    def drop_snapshots(self, keep):
        while len(self.snapshots) > keep:
            snapshot, model, fields = self.snapshots.pop(0)
            with snapshot:
                self.check_snapshot(snapshot, model, fields)

    def check_snapshot(self, snapshot, model, fields, n_step=1):
        """`fields` counts those that it was taken with. A restore may hide later ones that it had not seen yet."""
        seen = len(diskreplay.leaves(snapshot.fields))
        if model.leaves is not self.leaves and fields <= seen < len(model.leaves):
            model = copy.deepcopy(model)
            unseen, model.leaves = {leaf.path for leaf in model.leaves[seen:]}, model.leaves[:seen]
            for row in model.rows:
                row.step = {path: value for path, value in row.step.items() if path not in unseen}
        self.check_transitions(snapshot, model, n_step)

    @rule(handle=ANY_HANDLE)
    def take_snapshot(self, handle):
        self.drop_snapshots(keep=1)
        # The rows are shared, because a snapshot does not freeze what is changed in place.
        model = copy.copy(self.model)
        model.rows = list(model.rows)
        self.snapshots.append((self.handles[handle].snapshot(), model, len(self.leaves)))

    @precondition(lambda self: self.snapshots)
    @rule(n_step=st.integers(1, 4), how=st.sampled_from(["itself", "pickled", "its snapshot"]))
    def read_snapshot(self, n_step, how):
        snapshot, *taken = self.snapshots[0]
        if how == "itself":
            self.check_snapshot(snapshot, *taken, n_step)
        else:
            with pickle.loads(pickle.dumps(snapshot)) if how == "pickled" else snapshot.snapshot() as other:
                self.check_snapshot(other, *taken, n_step)
