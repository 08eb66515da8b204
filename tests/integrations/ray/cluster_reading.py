from collections import Counter
from dataclasses import asdict
from types import MappingProxyType

import numpy as np
import pytest
from scipy.stats import chisquare

from diskreplay import ArgumentError, Hindsight, Mixture, NotEnoughDataError, NotFoundError, Source
from diskreplay.integrations.ray import packing
from tests.helpers import assert_same
from tests.integrations.ray.steps import FIELDS, step, steps
from tests.pickling import assert_stable

RUNS = [range(23), range(100, 103), range(200, 210)]  # for each shard; the first two end in an open episode


def fill(*buffers, scales=(1, 1, 1)):
    for env, (numbers, scale) in enumerate(zip(RUNS, scales, strict=True)):
        for buffer in buffers if scale else ():
            buffer.extend(steps(numbers), env=env, priority=scale * (np.array(numbers) % 4 + 1))


def drawn_numbers(batch, options):
    return batch["obs/number"] if batch.ids.ndim == 1 else batch["obs/number"][:, options.get("burn_in", 0)]


def assert_as_one_store(batch, whole, options):
    """Its frequencies are those of the store's own `probabilities`, and its weights are the store's."""
    length = options.pop("length", None)
    one = whole.sample(20_000, **options) if length is None else whole.sample_sequences(20_000, length, **options)
    numbers, rows = np.unique(drawn_numbers(one, options), return_index=True)
    counts, odds = Counter(drawn_numbers(batch, options).tolist()), one.probabilities[rows]
    assert counts.keys() <= set(numbers)
    assert chisquare([counts[number] for number in numbers], odds / odds.sum() * len(batch.ids)).pvalue > 1e-3
    same = one[rows[numbers.searchsorted(drawn_numbers(batch, options))]]
    assert_same(batch, same)
    for name in ("probabilities", "weights", "discount", *["step_weights"] * bool(length)):
        np.testing.assert_allclose(getattr(batch, name), getattr(same, name), rtol=1e-6)


@pytest.mark.parametrize("scales", [(1, 9, 0.3), (1, 12_000, 1), (2, 0, 1)], ids=["uneven", "99%", "one empty"])
def test_draws_and_weights_are_those_of_one_store(buffer, whole, scales):
    fill(buffer, whole, scales=scales)
    for n, options in [(20_000, {"beta": 0.7}), (2000, {"prioritized": False}), (1000, {"returns_to_go": True})]:
        options = options | {"fields": ["obs/number", "reward"], "n_step": 2}
        assert_as_one_store(buffer.sample(n, **options), whole, options)
    options = {"burn_in": 1, "boundary": "full", "fields": ["obs/number"]}
    assert_as_one_store(buffer.sample_sequences(2000, 2, **options), whole, options | {"length": 2})


def test_prefetched_batches_are_too_and_follow_changes(buffer, whole):
    fill(buffer, whole, scales=(1, 9, 0.3))
    options = {"beta": 1.0, "fields": ["obs/number"]}
    with buffer.prefetch(5000, max_age=1e6, **options) as batches:
        for _ in range(3):
            assert_as_one_store(next(batches), whole, options)
        ids = np.unique(buffer.sample(999, prioritized=False, fields=[]).ids)
        numbers = buffer.get(ids)["obs/number"]
        assert buffer.update_priorities(ids, 300 / (numbers + 9), wait=False) == len(ids)
        whole.update_priorities(whole.ids, 300 / (whole.get(whole.ids)["obs/number"] + 9))
        for batch in (next(batches) for _ in range(6)):
            corrected = batch.weights * batch.probabilities  # even where the masses were out of date
            np.testing.assert_allclose(corrected, corrected[0], rtol=1e-6)
        assert_as_one_store(batch, whole, options)


def test_every_kind_of_value_and_read(buffer, whole):
    fill(buffer, whole)
    batch = buffer.sample(36, replace=False)
    own = np.concatenate(RUNS).searchsorted(batch["obs/number"])
    assert len(set(batch.ids)) == len(buffer) == 36 and buffer.fields == FIELDS
    assert np.array_equal(batch.source, batch["obs/number"] // 100)
    assert np.array_equal(buffer.locate(batch.ids), (batch.source, batch["obs/number"] % 100))
    assert all(array.flags.writeable for array in (batch["obs/screen"], batch["obs/camera"], *batch["points"]))
    for options in ({}, {"decode": False}, {"offsets": {"obs": [-1, 2], "note": [1]}}, {"n_step": 3, "gamma": 0.5}):
        for rows in (slice(None), 0, slice(0), np.arange(4).reshape(2, 2)):
            assert_same(buffer.get(batch.ids[rows], **options), whole.get(own[rows], **options))
    sequences = buffer.get_sequences(batch.ids, 4, burn_in=1)
    assert_same(sequences, whole.get_sequences(own, 4, burn_in=1))
    assert np.array_equal(sequences.ids, buffer.shift(batch.ids[:, None], range(-1, 4)))
    assert np.array_equal(buffer.positions(batch.ids).first, buffer.shift(batch.ids, -9, clamp=True))

    chosen = batch.ids[:4].copy()
    assert buffer.sample(36, among=chosen, random_n_step=True, n_step=2, out=batch) is batch
    assert set(batch.ids) == set(chosen)
    summaries = [asdict(side.summary()) for side in (buffer, whole)]
    for summary in summaries:
        summary |= summary.pop("returns")["reward"] | {"writers": 0, "sampled": 0, "disk_bytes": 0}
    assert summaries[0] == pytest.approx(summaries[1])


def test_coded_frames_travel_compressed(whole):
    whole.add_batch(steps([0] * 64))
    packed = packing.read(whole.get, FIELDS, (whole.ids,), {})
    assert [type(row) for _, row in packed["obs/screen"]] == [bytes] * 64
    assert packed["obs/camera"].files == whole.get(whole.ids, decode=False)["obs/camera"]


def test_a_new_row_gets_the_largest_priority_of_all_shards(buffer, on_node_a):
    fill(buffer)
    ids = buffer.sample(200, prioritized=False).ids
    assert buffer.update_priorities([ids[buffer.locate(ids)[0] == 2][0], -1], [77, 99]) == 1
    new = [buffer.add(step(103), env=1), on_node_a(lambda copy: copy.add(step(500)))]
    assert buffer.priorities(new) == pytest.approx([77, 77])


def test_it_is_a_source(buffer, whole):
    fill(buffer, whole)
    buffer.flush()  # for the copy to see
    assert isinstance(buffer, Source)
    mixed = assert_stable(Mixture([whole, buffer])).sample(2000, finished=True, fields=["obs/number"])
    assert abs(mixed.source.mean() - 0.5) < 0.05
    whole.add_field("other", FIELDS["reward"])
    goals = {"achieved": "obs/number", "desired": "reward", "strategy": "final", "ratio": 1}
    batch = Hindsight(buffer, lambda reached, goal, steps: goal, **goals).sample(20)
    assert np.array_equal(batch["reward"], batch["obs/number"] // 5 * 5 + 5)


def test_options_may_be_of_types_that_only_the_caller_has(buffer):
    class Key(str):
        pass

    fill(buffer)
    assert "reward" in buffer.sample(9, fields=[Key("reward")], gamma=MappingProxyType({"reward": 0.5}))


def test_mistakes_are_named(buffer):
    with pytest.raises(NotEnoughDataError, match="hold 0 transitions"):
        buffer.sample(1)
    with pytest.raises(TimeoutError, match="holds 0 of the 1 "):
        buffer.wait_for(1, timeout=0)
    fill(buffer)
    buffer.wait_for(36)
    for error, cause, call in [
        (NotFoundError, "id 7 is not one of this buffer, which has 3 shards", lambda: buffer.get([7])),
        (NotFoundError, "source 1: id 50 ", lambda: buffer.get([50 * 4096 + 1])),
        (NotFoundError, "no ticket that this handle gave", lambda: buffer.label(-5, good=True)),
        (ArgumentError, "ids must be integers", lambda: buffer.get([0.5])),
        (ArgumentError, "not negative", lambda: buffer.update_priorities([0], [-1])),
        (ArgumentError, "n_step must be", lambda: buffer.sample(1, n_step=0)),
        (ArgumentError, "no range", lambda: buffer.sample(1, among=range(5))),
        (ArgumentError, "at most 6000", lambda: buffer.wait_for(6001)),
        (TypeError, "nstep", lambda: buffer.sample(1, nstep=2)),
    ]:
        with pytest.raises(error, match=cause):
            call()
