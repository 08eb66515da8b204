import copy
import pickle
from functools import partial

import pytest
import torch
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.data.replay_buffers import samplers
from torchrl.envs import GymWrapper, RenameTransform, SerialEnv
from torchrl.trainers import ReplayBufferTrainer

from diskreplay import ArgumentError, NotFoundError, ReadOnlyError
from diskreplay.integrations.torchrl import DiskReplayBuffer
from tests.integrations.envs import Counter, episode_moves
from tests.integrations.torchrl.releases import WEIGHT, Collector, not_in_oldest
from tests.pickling import assert_stable


def counter(start=0, length=5):
    return GymWrapper(Counter(start, length), categorical_action_encoding=True)


def counters():
    return SerialEnv(2, [counter, partial(counter, 1000, 7)])


@pytest.fixture(scope="module")
def collected():
    """Three batches of 4 steps from each of two environments."""
    return [data.clone() for data in Collector(counters(), None, frames_per_batch=8, total_frames=24)]


@pytest.fixture(scope="module")
def flat(collected):
    return torch.cat(collected, 1).reshape(-1)


def assert_same_data(ours, stock):
    assert set(ours.keys(True, True)) == set(stock.keys(True, True)) and ours.batch_size == stock.batch_size
    for key, value in stock.items(True, True):
        torch.testing.assert_close(ours[key], value, rtol=0, atol=0, msg=str(key))


def moves(replay):
    return [[pair[0] % 1000 for pair in episode] for episode in episode_moves(replay.buffer)]


def test_it_holds_and_samples_what_torchrls_own_buffer_does(path, flat):
    ours = DiskReplayBuffer(path, 100, batch_size=200)
    stock = TensorDictReplayBuffer(storage=LazyTensorStorage(100), batch_size=200)
    for replay in (ours, stock):
        assert replay.extend(flat[:-1].clone()).tolist() == list(range(23))
        assert (replay.add(flat[-1].clone()), len(replay), replay.write_count) == (23, 24, 24)
    sample, info = ours.sample(return_info=True)
    assert set(info["index"].tolist()) == set(range(24))
    stored = stock[:].clone().set("index", torch.arange(24))
    assert_same_data(sample, stored[sample["index"]])
    assert set(next(iter(ours)).keys(True, True)) == set(stock.sample().keys(True, True))
    for index in (3, -1, slice(2, 9, 3), torch.tensor([5, 1])):
        assert_same_data(ours[index], stored[index])
    assert torch.equal(ours["next", "reward"], stock["next", "reward"])
    ours.empty()
    assert (len(ours), ours.write_count) == (0, 0)


def test_bfloat16_comes_back_as_it_was(path, flat):
    halves = flat.apply(lambda tensor: tensor.bfloat16() if tensor.is_floating_point() else tensor)
    replay = DiskReplayBuffer(path, 100, alpha=1.0, eps=0)
    replay.extend(halves)
    assert_same_data(replay[:].exclude("index"), halves)
    replay.update_tensordict_priority(replay[:2].set("td_error", torch.tensor([0.5, 3], dtype=torch.bfloat16)))
    assert replay.buffer.priorities([0, 1]).tolist() == [0.5, 3]


@pytest.mark.parametrize("layout", ["rows", "flat", "steps", "trainer"])
def test_the_pieces_of_a_trajectory_join_in_any_layout(path, collected, layout):
    replay = DiskReplayBuffer(path)
    for data in map(torch.clone, collected):
        if layout == "steps":
            for step in data.unbind(1):
                replay.add(step)
        elif layout == "trainer":
            ReplayBufferTrainer(replay, 4, flatten_tensordicts=True).extend(data)
        else:
            replay.extend(data if layout == "rows" else data.reshape(-1))
    first = moves(replay)[0][0]  # the environment was reset while it was set up
    assert [len(episode) for episode in moves(replay)] == [5, 5, 2, 7, 5]
    assert moves(replay)[1] == list(range(first + 10, first + 15))


@pytest.fixture
def without_trees(monkeypatch):
    """TorchRL's sum trees load only with one release of PyTorch. A sampler that only holds settings needs none."""
    monkeypatch.setattr(samplers.PrioritizedSampler, "_init", lambda sampler: None)


@pytest.mark.parametrize("with_sampler", [False, True])
def test_priorities_and_weights(path, flat, with_sampler, without_trees):
    settings = {"alpha": 0.7, "beta": 0.5, "eps": 0.01}
    replay = DiskReplayBuffer(
        path, 24, **({"sampler": samplers.PrioritizedSampler(24, **settings)} if with_sampler else settings)
    )
    replay.extend(flat.clone().set("td_error", torch.arange(1.0, 25)))
    replay.update_tensordict_priority(replay[:4].set("td_error", torch.tensor([[9.0, 30.0]] * 4)))
    replay.update_priority(torch.tensor([7, 8]), 2.0)
    masses = (torch.tensor([30, 30, 30, 30, 5, 6, 7, 2, 2, *range(10, 25)]) + 0.01) ** 0.7
    sample = replay.sample(20_000)
    torch.testing.assert_close(sample[WEIGHT], (masses / masses.min())[sample["index"]] ** -0.5)
    torch.testing.assert_close(sample["index"].bincount() / 20_000, masses / masses.sum(), rtol=0, atol=0.01)
    if with_sampler:
        replay.sampler.beta = 0.0
        assert (replay.sample(50)[WEIGHT] == 1).all()


@pytest.mark.parametrize(
    "settings",
    [
        {"slice_len": 3},
        {"num_slices": 400},
        pytest.param({"slice_len": 3, "output_layout": "batch_time"}, marks=not_in_oldest),
    ],
    ids=str,
)
def test_slices_are_those_of_torchrls_sampler(path, flat, settings):
    def slices(replay):
        replay.extend(flat.clone())
        sample = replay.sample(1200)
        shape, rows = sample.batch_size, sample.reshape(400, 3)
        by_start = {int(row["index"].reshape(-1)[0]): row.exclude("index") for row in rows}
        return shape, torch.stack([by_start[start] for start in sorted(by_start)])

    make = partial(samplers.SliceSampler, traj_key=("collector", "traj_ids"), **settings)
    shape, ours = slices(DiskReplayBuffer(path, sampler=make()))
    stock_shape, stock = slices(TensorDictReplayBuffer(storage=LazyTensorStorage(24), sampler=make()))
    assert shape == stock_shape and ours["is_init"][..., 0].tolist() == [[True, False, False]] * 14
    assert_same_data(ours.exclude("is_init"), stock.exclude("is_init"))


@pytest.mark.parametrize("pad_output", [False, True])
def test_prioritized_slices_that_end_early(path, flat, pad_output, without_trees):
    sampler = samplers.PrioritizedSliceSampler(24, 1.0, 1.0, eps=0.0, slice_len=3, strict_length=False)
    sampler.pad_output = pad_output
    replay = DiskReplayBuffer(path, 24, sampler=sampler)
    replay.update_priority(replay.extend(flat), torch.arange(24) == 3)
    sample = replay.sample(6)
    assert sample["index"].tolist() == ([3, 4, -1] if pad_output else [3, 4]) * 2
    assert sample["next", "done"][:2, 0].tolist() == [False, True]
    replay.update_tensordict_priority(sample.set("td_error", torch.full(sample.shape, 5.0)))
    assert replay.buffer.priorities([2, 3, 4, 5]).tolist() == [0, 5, 5, 0]


def test_passes_without_replacement_and_transforms(path, flat):
    rename = RenameTransform(["observation"], ["seen"])
    replay = DiskReplayBuffer(path, batch_size=10, sampler=samplers.SamplerWithoutReplacement(), transform=rename)
    replay.append_transform(lambda data: data.set("twice", 2 * data["seen"])).extend(flat)
    for batches in (list(replay), [replay.sample() for _ in range(3)], [replay.sample() for _ in range(3)]):
        assert sorted(torch.cat(batches)["index"].tolist()) == list(range(24))
    assert torch.equal(batches[0]["twice"], 2 * flat["observation"][batches[0]["index"]])


def test_a_pass_is_over_what_was_added_after_its_iterator_was_made(path, flat):
    replay = DiskReplayBuffer(path, 12, batch_size=4, sampler=samplers.SamplerWithoutReplacement())
    hook = ReplayBufferTrainer(replay, iterate=True)
    for start in (0, 12):
        hook.extend(flat[start : start + 12])
        assert sorted(torch.cat([hook.sample(None)["index"] for _ in range(3)])) == list(range(start, start + 12))
        with pytest.raises(StopIteration):
            hook.sample(None)


def test_a_state_dict_brings_back_contents_draws_and_open_trajectories(path, collected, tmp_path):
    replay = DiskReplayBuffer(path, 24, alpha=1.0, keep_checkpoints=2)
    replay.extend(collected[0])
    replay.dumps(tmp_path / "dump")
    torch.save(replay.state_dict(), tmp_path / "state")
    drawn = replay.sample(8)
    replay.extend(collected[2])
    replay.close()

    for method, saved in (("load_state_dict", torch.load(tmp_path / "state")), ("loads", tmp_path / "dump")):
        replay = DiskReplayBuffer(path, 24, alpha=1.0)
        getattr(replay, method)(saved)
        assert_same_data(replay.sample(8), drawn)
        replay.extend(collected[1])
        assert [len(episode) for episode in moves(replay)] == [5, 3, 7, 1]
        replay.close()
    with pytest.raises(NotFoundError, match="copy that store's folder"):
        DiskReplayBuffer(tmp_path / "other").loads(tmp_path / "dump")


def test_a_pickle_shares_the_store_and_a_copy_does_not(path, flat, without_trees):
    replay = DiskReplayBuffer(path, 100, sampler=samplers.PrioritizedSampler(100, 0.5, 0.5))
    replay.extend(flat[:5])
    copied = copy.deepcopy(replay)
    assert_stable(replay).extend(flat[5:])
    with pytest.raises(ReadOnlyError, match="copy"):
        copied.empty()
    assert (len(replay), len(copied), len(pickle.loads(pickle.dumps(copied)).sample(3))) == (24, 5, 3)


def test_misuse_is_named(path, flat):
    with pytest.raises(ArgumentError, match="not a SliceSamplerWithoutReplacement"):
        DiskReplayBuffer(path, sampler=samplers.SliceSamplerWithoutReplacement(slice_len=2))
    with pytest.raises(ArgumentError, match="max_size"):
        DiskReplayBuffer(path, alpha=0.5)
    replay = DiskReplayBuffer(path, sampler=samplers.SliceSampler(slice_len=3))
    replay.extend(flat)
    with pytest.raises(ArgumentError, match="batch_size"):
        replay.sample()
    with pytest.raises(ArgumentError, match="multiple of the sampler's slice_len=3"):
        replay.sample(4)
