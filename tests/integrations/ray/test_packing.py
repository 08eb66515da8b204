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
    [((4, 90, 90), "uint8", 0), ((9, 9, 3), "uint8", 2), ((2, 3, 40), "float32", 1), ((1, 70), "int16", 0)],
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
