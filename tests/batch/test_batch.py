import copy
import pickle

import numpy as np
import pytest

from diskreplay import ArgumentError, Batch, concatenate
from tests.helpers import assert_same_batch


def test_a_batch_is_built_from_values_and_attributes():
    reward = np.arange(3.0)
    batch = Batch({"reward": reward}, ids=np.arange(3))
    assert batch["reward"] is reward and batch.total_reward is reward and batch.weights is None
    assert repr(batch) == "Batch((3,), keys=['reward'])" and repr(Batch()) == "Batch(keys=[])"
    assert_same_batch(pickle.loads(pickle.dumps(batch)), batch)
    assert_same_batch(batch[1:], Batch({"reward": reward[1:]}, ids=np.arange(1, 3)))
    with pytest.raises(TypeError, match="wieghts"):
        Batch({}, wieghts=1)


def test_names_reach_into_groups(buffer):
    batch = buffer.get([1, 2])
    assert batch["obs/arm"] is batch["obs"]["arm"] is batch.get("obs/arm") and "next_obs/wrist" in batch
    assert batch["reward/task"].tolist() == batch.total_reward.tolist() == [1, 2]
    assert "obs/leg" not in batch and 0 not in batch and batch.get(0) is None
    for missing in ("obs/leg", "action/x", ("obs", "arm"), None):
        with pytest.raises(KeyError):
            batch[missing]
    batch["obs/arm"] = "new"
    del batch["obs/wrist"]
    assert batch["obs"] == {"arm": "new"} and "obs/arm" not in list(batch)


@pytest.mark.parametrize(
    "rows",
    [slice(2, 8, 3), [7, 0, 7], [], range(3), np.array([[1, 2], [3, -1]]), np.arange(10) % 3 == 0, 4, np.int64(4)],
)
def test_rows_are_those_that_the_store_gives(buffer, rows):
    ids = np.arange(10)
    options = {"n_step": 2, "gamma": {"reward/task": 0.5}}
    assert_same_batch(buffer.get(ids, **options)[rows], buffer.get(ids[rows], **options))
    assert_same_batch(buffer.get_sequences(ids, 3)[rows], buffer.get_sequences(ids[rows], 3))


@pytest.mark.parametrize("dtype", ["bool", "<i2", ">i4", "f4", "f8", "c16", "M8[s]", "U3"])
@pytest.mark.parametrize("shape", [(6,), (6, 0), (6, 3), (6, 5, 7), (6, 20_000)])
def test_rows_of_any_array_are_numpys(dtype, shape):
    whole = (np.arange(np.prod(shape)).reshape(shape) % 97).astype(dtype)
    for array in (whole, whole[::-1], np.asfortranarray(whole)):
        for rows in (np.array([5, 0, 5]), np.array([-1, 2]), np.arange(6)[::2], np.int32([1]), np.arange(0)):
            taken = Batch({"group": {"key": array}})[rows]["group/key"]
            assert taken.dtype == array.dtype and np.array_equal(taken, array[rows])
    with pytest.raises(IndexError):
        Batch({"key": whole.reshape(6, -1) if whole.size else np.zeros(6)})[np.array([0, 6])]


def test_rows_that_make_no_sense_are_refused(buffer):
    batch = buffer.get_sequences([0, 4], 3)
    with pytest.raises(ArgumentError, match=r"one value for each row, not the shape \(2, 3\)"):
        batch[batch.mask]
    with pytest.raises(IndexError):
        batch[[2]]
    with pytest.raises(ArgumentError, match="by its rows alone"):
        batch[:, 1:]
    with pytest.raises(ArgumentError, match="single transition"):
        buffer.get(3)[:1]


def test_concatenate_undoes_slicing(buffer):
    for batch in (buffer.sample(7, gamma={"reward/task": 0.5}), buffer.sample_sequences(7, 3)):
        assert_same_batch(concatenate(batch[rows] for rows in (slice(2), slice(2, 2), slice(2, 7))), batch)


def test_concatenate_of_attributes_that_only_some_have(buffer):
    drawn = buffer.sample(2)
    drawn.relabelled = np.array([False, True])
    joined = concatenate([buffer.get([0]), drawn])
    assert joined.probabilities is None and joined.relabelled.tolist() == [False, False, True]


def test_concatenate_names_what_differs(buffer):
    with pytest.raises(ArgumentError, match=r"only some have \['obs/wrist'\]"):
        concatenate([buffer.get([0], fields=["obs"]), buffer.get([0], fields=["obs/arm"])])
    with pytest.raises(ArgumentError, match=r"'action'.*shape \(2,\) and rows of shape \(3,\)"):
        concatenate([buffer.get_sequences([0], length, fields=["action"]) for length in (2, 3)])
    with pytest.raises(ArgumentError, match="no axis of rows"):
        concatenate([buffer.get(0, fields=["action"])] * 2)
    for wrong in ([], buffer.get([0])):
        with pytest.raises(ArgumentError, match="one or more batches"):
            concatenate(wrong)


def test_into_fills_the_callers_memory_or_nothing(buffer):
    out, fresh = buffer.get([0, 1]), buffer.get([5, 6])
    wrist, ids = out["obs/wrist"], out.ids
    assert fresh.into(None) is fresh and fresh.into(out) is out and out["obs/wrist"] is wrist and out.ids is ids
    assert_same_batch(out, fresh)

    actions = np.zeros(2, np.int64)
    assert buffer.get([3, 4], fields=["action"]).into({"action": actions})["action"] is actions
    assert actions.tolist() == [3, 4]

    out["reward/task"] = np.zeros(2, np.float64)
    before = copy.deepcopy(out)
    with pytest.raises(ArgumentError, match=r"out\['reward/task'\] must be a writable NumPy array of float32 \(2,\)"):
        buffer.get([7, 8]).into(out)
    with pytest.raises(ArgumentError, match=r"only one of them has \['action'\]"):
        buffer.get([7, 8], fields=[]).into({"action": actions})
    assert_same_batch(out, before)
