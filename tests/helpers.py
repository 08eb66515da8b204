"""Small builders that many tests share."""

import numpy as np

from diskreplay import Field
from diskreplay.batch.batch import ATTRIBUTES

SCALARS = {"obs": Field((), "int64", role="observation"), "reward": Field((), "float32", role="reward")}


def step(obs, next_obs=None, reward=0.0, terminated=False, truncated=False):
    next_obs = obs + 1 if next_obs is None else next_obs
    return {"obs": obs, "next_obs": next_obs, "reward": reward, "terminated": terminated, "truncated": truncated}


def run_of(start, count, rewards=0.0, end=None):
    """Steps start>start+1>..., for `extend`. `end` names the flag that the last one has."""
    obs = np.arange(start, start + count)
    last = np.arange(count) == count - 1
    rewards = np.broadcast_to(np.asarray(rewards, np.float32), count)
    return step(obs, obs + 1, rewards, last & (end == "terminated"), last & (end == "truncated"))


def pairs(buffer):
    batch = buffer.get(buffer.ids)
    return list(zip(batch["obs"].tolist(), batch["next_obs"].tolist(), strict=True))


def folder_bytes(folder):
    return {file.relative_to(folder): file.read_bytes() for file in sorted(folder.rglob("*")) if file.is_file()}


def assert_same(actual, expected, where=""):
    """Equal in structure, type and every byte."""
    if isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), where
        assert actual.tobytes() == expected.tobytes(), f"{where}: {actual} != {expected}"
    elif hasattr(expected, "keys"):
        assert set(actual) == set(expected), where
        for key in expected:
            assert_same(actual[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected), where
        for index, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            assert_same(got, wanted, f"{where}[{index}]")
    else:
        assert (type(actual), actual) == (type(expected), expected), where


def assert_close(found, expected, rtol):
    assert (np.shape(found), np.asarray(found).dtype) == (np.shape(expected), np.asarray(expected).dtype)
    np.testing.assert_allclose(found, expected, rtol=rtol)


def assert_same_batch(actual, expected):
    """The keys, and the attributes too."""
    assert_same(actual, expected)
    for name in ATTRIBUTES:
        assert_same(getattr(actual, name), getattr(expected, name), name)
    assert actual.reward_keys == expected.reward_keys
