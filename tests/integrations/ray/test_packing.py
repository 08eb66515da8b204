"""How batches travel. No Ray is started."""

import pickle

import numpy as np
import pytest

from diskreplay import Field
from tests.helpers import assert_same_batch

packing = pytest.importorskip("diskreplay.integrations.ray.packing")

OFFSETS = [{"obs": [-1, 0], "next_obs": [0, 2]}, {"obs": [0], "next_obs": [0, 1]}]


@pytest.mark.parametrize(
    ("shape", "dtype", "axis"),
    [
        ((4, 90, 90), "uint8", 0),
        ((9, 9, 3), "uint8", 2),
        ((2, 3, 40), "float32", 1),
        ((1, 70), "int16", 0),
        ((4,), "int8", 0),
    ],
)
@pytest.mark.parametrize("options", [{}, {"n_step": 3}, {"fields": ["next_obs"]}, *({"offsets": o} for o in OFFSETS)])
def test_stacks_arrive_as_they_left(create, shape, dtype, axis, options):
    fields = {"obs": Field(shape, dtype, role="observation", stack_axis=axis, codec="lz4")}
    buffer, count = create(fields), shape[axis]
    frames = np.random.default_rng(0).integers(3, size=(20 + count, *np.delete(shape, axis))).astype(dtype)
    stacks = np.stack([np.moveaxis(frames[start : start + count], 0, axis) for start in range(21)])
    buffer.extend({"obs": stacks[:-1], "next_obs": stacks[1:], "terminated": [False] * 20, "truncated": [False] * 20})
    for call, given in [(buffer.get, (np.arange(20),)), (buffer.get_sequences, (np.array([0, 18]), 4))]:
        arrived = packing.unpack(pickle.loads(pickle.dumps(packing.read(call, fields, given, options))))
        assert_same_batch(arrived, call(*given, **options))


def test_a_game_travels_in_a_twentieth_of_its_size(create):
    fields = {"obs": Field((4, 84, 84), "uint8", role="observation", stack_axis=0, codec="lz4")}
    frames = np.tile(np.arange(84, dtype=np.uint8)[:, None] // 6 * 9, (68, 1, 84))
    for time, frame in enumerate(frames):
        frame[time : time + 5, 40:45] = 255
    stacks, flags = np.stack([frames[start : start + 4] for start in range(65)]), np.zeros(64, bool)
    buffer = create(fields)
    buffer.extend({"obs": stacks[:-1], "next_obs": stacks[1:], "terminated": flags, "truncated": flags})
    assert len(pickle.dumps(packing.read(buffer.sample, fields, (64,), {}))) < 2 * stacks[1:].nbytes / 20


@pytest.mark.parametrize("shape", [(), (0,), (3, 50)])
def test_other_coded_values_arrive_too(create, shape):
    fields, flags = {"value": Field(shape, "float32", codec="lz4")}, np.zeros(5, bool)
    buffer = create(fields)
    buffer.extend({"value": np.random.default_rng(0).random((5, *shape)), "terminated": flags, "truncated": flags})
    assert_same_batch(packing.unpack(packing.read(buffer.get, fields, (np.arange(5),), {})), buffer.get(range(5)))
