"""The fields, values and arguments that the state machine draws from."""

import functools
import operator

import numpy as np
from hypothesis import strategies as st

from diskreplay import Field
from diskreplay.fields import nest

CODECS = st.sampled_from([None, "lz4", "zstd"])
ENVS = st.integers(0, 2)
HANDLES = st.integers(0, 1)
ANY_HANDLE = st.integers(0, 2)
SEEDS = st.integers(0, 2**32)
BOUNDARIES = st.sampled_from(["pad", "edge", "full", "cross"])
PRIORITIES = st.sampled_from([0.0, 1e-9, 0.5, 1.0, 3.0, 1e9])
NAMES = st.sampled_from("ab")


def schemas(codec):
    reward = Field((), "float32", role="reward")
    return [
        {"obs": Field((4, 9, 11), "uint8", role="observation", stack_axis=0, codec=codec), "reward": reward},
        {
            "obs": {
                "image": Field((10, 10, 3), "uint8", role="observation", stack_axis=-1, codec=codec),
                "state": Field((3,), "float64", role="observation"),
                "goal": Field((), "int16"),
                "aim": Field((3,), "float64", role="observation"),
            },
            "memory": Field((2, 40), "float32", stack_axis=0, codec=codec),
            "large": Field((300,), "uint8"),
            "reward": {"team": Field((2,), "float16", role="reward"), "own": Field((), "float64", role="reward")},
        },
        {
            "text": Field((), str, role="observation", codec=codec),
            "choices": Field((), "json", role="observation"),
            "points": Field((None, 2), "int32", codec=codec),
            "reward": reward,
        },
        {"flag": Field((), "bool"), "nothing": Field((0,), "int8", role="observation")},
    ]


def random_value(rng, field, last=None):
    """Often a little like the last value, so that repeats, shifts and patches all occur."""
    if last is not None and rng.random() < 0.1:
        return last
    if field.dtype is str:
        return "".join(rng.choice(["", "a", "é", "語", "🙂", "door " * 20], rng.integers(4)))
    if not isinstance(field.dtype, np.dtype):
        return [[], ["", "go"], {"a": [1.5, None, True]}, None][rng.integers(4)]
    shape = [rng.integers(30) if length is None else length for length in field.shape]
    value = rng.integers(0, rng.choice([2, 100]), shape).astype(field.dtype)
    if field.stack_axis is not None and last is not None and rng.random() < 0.9:
        frames = np.moveaxis(last, field.stack_axis, 0)
        newest = frames[-1].copy()
        newest.flat[rng.integers(newest.size, size=rng.choice([0, 1, 6, 60]))] = rng.integers(100)
        value = np.moveaxis(np.concatenate([frames[1:], newest[None]]), 0, field.stack_axis)
    return np.asarray(value)


def stacked(steps, leaves):
    ragged = {path for leaf in leaves if leaf.field.nbytes is None for path in (leaf.path, leaf.next_path)}
    return nest({path: (list if path in ragged else np.stack)([step[path] for step in steps]) for path in steps[0]})


def at(batch, path, index):
    return functools.reduce(operator.getitem, (*path, *index), batch)
