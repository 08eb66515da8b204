"""Finding a step's episode, and labelling, discarding and ending it."""

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import invariant, precondition, rule

import diskreplay
from tests.machine.machine import Machine
from tests.machine.values import ANY_HANDLE, ENVS, HANDLES, NAMES, SEEDS

LABELS = st.dictionaries(NAMES, st.sampled_from([None, True, 0.5, "é", [1, {"deep": None}], "long"]))


def has_steps(machine):
    return len(machine.model.ids) > 0


class Rules(Machine):
    @precondition(has_steps)
    @rule(handle=HANDLES, seed=SEEDS, labels=LABELS, newest=st.booleans())
    def label(self, handle, seed, labels, newest):
        id = self.model.ids[-1 if newest else seed % len(self.model.ids)]
        labels = {name: value * 9000 if value == "long" else value for name, value in labels.items()}  # to be compacted
        self.handles[handle].label(id, **labels)
        self.model.label(id, labels)

    @precondition(has_steps)
    @rule(handle=HANDLES, seed=SEEDS, count=st.integers(0, 3), discarded=st.booleans())
    def discard(self, handle, seed, count, discarded):
        ids = np.random.default_rng(seed).choice(self.model.ids, count).tolist()
        call = self.handles[handle].discard if discarded else self.handles[handle].undiscard
        assert call(ids) == self.model.set_discarded(ids, discarded)

    @invariant()
    def cut_marked_episodes_that_have_left(self):
        """An open episode with no step left may or may not go on with its labels, and know that it was discarded."""
        for (owner, env), (last, _) in self.model.streams.items():
            mark = self.model.rows[last].mark
            if owner in (0, 1) and last < self.model.ids.start and (mark.discarded or mark.labels):
                self.handles[owner].cut([env])
                self.model.cut((owner, env))

    @rule(handle=HANDLES, env=ENVS, terminated=st.booleans(), labels=LABELS)
    def end_episode(self, handle, env, terminated, labels):
        last, cut = self.model.streams.get((handle, env), (None, True))
        if cut or self.model.rows[last].ended:
            with pytest.raises(diskreplay.ArgumentError, match="no open episode"):
                self.handles[handle].end_episode(env=env, **labels)
            return
        assert self.handles[handle].end_episode(env=env, terminated=terminated, **labels) == last
        self.model.cut((handle, env))
        if last in self.model.ids:
            self.model.rows[last].step["terminated" if terminated else "truncated",] = np.asarray(True)
            self.model.label(last, labels)

    @rule(handle=ANY_HANDLE, steps=st.integers(-9, 9), clamp=st.booleans())
    def find_episodes(self, handle, steps, clamp):
        handle = self.knowing_handle(handle)
        buffer, model = self.handles[handle], self.model
        # Only its own handle knows of a cut before the stream's next step.
        unsure = {last for (owner, _), (last, cut) in model.streams.items() if owner != handle and cut}
        for ids, end, start_evicted in [*model.episodes(), *model.episodes(discarded=True)]:
            count, mark = len(ids), model.rows[ids[0]].mark
            ends = {end, "open"} if end == "cut" and ids[-1] in unsure and not mark.discarded else {end}
            episode, found = buffer.episode(ids[steps % count]), buffer.positions(ids)
            assert (episode.ids.tolist(), episode.start_evicted) == (ids, start_evicted) and episode.end in ends
            assert (episode.labels, episode.discarded) == (mark.labels, mark.discarded)
            assert (episode.first_id, episode.last_id, len(episode)) == (ids[0], ids[-1], count)
            for leaf in self.leaves:
                if leaf.field.role == "reward":
                    total = sum(model.rows[id].step[leaf.path].astype(float) for id in ids)
                    assert np.array_equal(episode.returns[leaf.name], total)
            assert found.first.tolist() == [ids[0]] * count
            assert found.before.tolist() == found.after.tolist()[::-1] == list(range(count))
            assert found.ended.tolist() == [episode.end != "open"] * count
            places = [min(max(index + steps, 0), count - 1) if clamp else index + steps for index in range(count)]
            assert buffer.shift(ids, steps, clamp=clamp).tolist() == [ids[i] if 0 <= i < count else -1 for i in places]
