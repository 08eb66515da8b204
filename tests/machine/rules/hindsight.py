"""Goals in hindsight, for the schema that has a state and an aim."""

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

import diskreplay
from tests.machine.machine import Machine
from tests.machine.values import ANY_HANDLE

NAMES = {"achieved": "obs/state", "desired": "obs/aim", "reward": "reward/own"}
REACHED = ("next_obs", "state")


def distance(reached, goals, batch):
    return np.abs(reached - goals).sum(-1)


class Rules(Machine):
    @precondition(lambda self: any(leaf.name == NAMES["desired"] for leaf in self.leaves))
    @rule(handle=ANY_HANDLE, strategy=st.sampled_from(["future", "final", "episode"]), n_step=st.integers(1, 3))
    def draw_in_hindsight(self, handle, strategy, n_step):
        source = diskreplay.Hindsight(self.handles[handle], distance, strategy=strategy, ratio=0.5, **NAMES)
        model, options = self.model, {"n_step": n_step, "gamma": 0.5, "prioritized": False}
        drawable = set(filter(model.is_finished, model.drawable()))
        if not drawable:
            with pytest.raises(diskreplay.NotEnoughDataError):
                source.sample(6, **options)
            return
        batch = source.sample(6, **options)
        assert set(batch.ids) <= drawable and batch.relabelled.sum() == 3
        for row, id in enumerate(batch.ids.tolist()):
            if not batch.relabelled[row]:
                self.check_place(batch, (row,), id, n_step, 0.5)
                continue
            goal, rest = batch["obs/aim"][row], [id, *model.after(id)]
            offered = {"future": rest, "final": rest[-1:], "episode": [*model.before(id), *rest]}[strategy]
            assert any(np.array_equal(model.rows[step].step[REACHED], goal) for step in offered)
            assert np.array_equal(batch["next_obs/aim"][row], goal)
            rewards = [distance(model.rows[step].step[REACHED], goal, None) for step in rest[:n_step]]
            assert batch["reward/own"][row] == sum(0.5**later * reward for later, reward in enumerate(rewards))
