from collections import defaultdict
from functools import partial

import gymnasium
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import FrameStackObservation
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from diskreplay import ArgumentError, Field, FieldError
from diskreplay.integrations.gymnasium import Recorder, VectorRecorder, fields_for
from tests.integrations.envs import Counter, episode_moves

MODES = ["NextStep", "SameStep", "Disabled"]
# Importing TorchRL changes the default start method to a slow one.
forked = partial(AsyncVectorEnv, context="fork")
COUNTERS = [partial(Counter, 0, 2), partial(Counter, 100)]
SECOND_ENV = [(100, 101), (101, 102), (102, 103), (103, 104), (104, 105)]


def drive(envs, mode, steps=5, before_step=lambda time: None):
    envs.reset(seed=0)
    infos = []
    for time in range(steps):
        before_step(time)
        _, _, terminated, truncated, info = envs.step(np.array([time, 50 + time]))
        infos.append(info)
        if mode == "Disabled" and (terminated | truncated).any():
            envs.reset(options={"reset_mask": terminated | truncated})
    envs.close()
    return infos


@pytest.mark.parametrize("kind", [SyncVectorEnv, forked])
@pytest.mark.parametrize("mode", MODES)
def test_only_real_steps_are_stored(create, kind, mode):
    envs = kind(COUNTERS, autoreset_mode=mode, copy=False)
    buffer = create(fields_for(envs))
    drive(VectorRecorder(envs, buffer), mode)
    third = [] if mode == "NextStep" else [[(20, 21)]]
    assert len(buffer) == (9 if mode == "NextStep" else 10)
    assert episode_moves(buffer) == [[(0, 1), (1, 2)], [(10, 11), (11, 12)], *third, SECOND_ENV]
    batch = buffer.get(buffer.ids)
    assert batch["reward"].tolist() == batch["next_obs"][:, 0].tolist()
    assert batch["reward"][batch["terminated"]].tolist() == [2, 12]
    assert batch["action"][batch["action"] < 50].tolist() == ([0, 1, 3, 4] if mode == "NextStep" else [0, 1, 2, 3, 4])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("role", ["step", "observation"])
def test_infos_and_extras_belong_to_their_step(create, mode, role):
    envs = RecordEpisodeStatistics(SyncVectorEnv(COUNTERS, autoreset_mode=mode))
    infos = {"time": Field((), "int64", role=role), "result": Field((), "json"), "episode": {"l": Field((), "json")}}
    buffer = create(fields_for(envs) | {"infos": infos, "value": Field((), "int64")})
    envs = VectorRecorder(envs, buffer)
    given = drive(envs, mode, before_step=lambda time: envs.set_extras(value=[-time, -50 - time]))
    batch = buffer.get(buffer.ids)
    assert (batch["value"] == -batch["action"]).all()
    assert (batch["infos"]["time"] == batch["obs" if role == "observation" else "next_obs"][:, 0] % 10).all()
    if role == "observation":
        assert (batch["next_infos"]["time"] == batch["next_obs"][:, 0] % 10).all()
    assert batch["infos"]["result"] == [{"won": True} if ended else None for ended in batch["terminated"]]
    # Gymnasium 1.2 counts later episodes one step short in same-step mode, and the store holds what it was told.
    lengths = [info["episode"]["l"][0] for info in given if "episode" in info]
    assert lengths[0] == 2
    assert batch["infos"]["episode"]["l"] == [lengths.pop(0) if ended else None for ended in batch["terminated"]]


def test_a_masked_reset_leaves_a_pending_autoreset_alone(create):
    envs = SyncVectorEnv(COUNTERS)
    buffer = create(fields_for(envs))
    envs, actions = VectorRecorder(envs, buffer), np.zeros(2, int)
    envs.reset()
    envs.step(actions)
    envs.step(actions)
    envs.reset(options={"reset_mask": np.array([False, True])})
    envs.step(actions)
    assert episode_moves(buffer) == [[(0, 1), (1, 2)], SECOND_ENV[:2], [(110, 111)]]


def test_recorders_share_a_handle_through_their_streams(create):
    buffer = create(fields_for(Counter()))
    envs = VectorRecorder(SyncVectorEnv([partial(Counter, 100)]), buffer, first_stream=1)
    env = Recorder(Counter(), buffer)
    envs.reset()
    env.reset()
    for _ in range(2):
        envs.step(np.zeros(1, int))
        env.step(0)
    assert episode_moves(buffer) == [[(0, 1), (1, 2)], SECOND_ENV[:2]]


def test_recorders_inside_worker_processes(create):
    buffer = create(fields_for(Counter()))
    drive(forked([lambda make=make: Recorder(make(), buffer) for make in COUNTERS]), "NextStep")
    assert episode_moves(buffer) == [[(0, 1), (1, 2)], [(10, 11), (11, 12)], SECOND_ENV]


def test_a_stack_inside_worker_processes_is_recognised():
    envs = forked([lambda: FrameStackObservation(Counter(), 3)])
    assert fields_for(envs)["obs"].stack_axis == 0
    envs.close()


def test_an_action_is_never_rounded(create):
    envs = SyncVectorEnv(COUNTERS)
    buffer = create(fields_for(envs))
    envs = VectorRecorder(envs, buffer)
    envs.reset()
    envs.step(np.array([1, 2]))
    with pytest.raises(FieldError, match=r"action.*0\.5"):
        envs.step(np.array([1, 0.5]))
    assert len(buffer) == 2


def test_infos_as_a_list_are_refused_by_name(create):
    envs = SyncVectorEnv(COUNTERS)
    with pytest.raises(ArgumentError, match="DictInfoToList"):
        VectorRecorder(DictInfoToList(envs), create(fields_for(envs))).reset()


def test_a_natively_vectorised_environment(create):
    envs = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point")
    buffer = create(fields_for(envs))
    envs = VectorRecorder(envs, buffer)
    envs.reset(seed=0)
    paid = sum(envs.step(np.zeros(3, int))[1].sum() for _ in range(40))
    assert len(buffer) == paid < 120
    envs.metadata = {}
    with pytest.raises(ArgumentError, match="autoreset_mode"):
        VectorRecorder(envs, buffer)


def pong(count=2, **settings):
    return AtariVectorEnv("pong", count, max_num_frames_per_episode=120, num_threads=1, stack_num=3, **settings)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("batch_size", [3, 2])
@pytest.mark.long
def test_ale(create, mode, batch_size):
    envs = pong(3, autoreset_mode=mode, batch_size=batch_size)
    envs.metadata["autoreset_mode"] = gymnasium.vector.AutoresetMode.DISABLED  # as a later instance could change it
    buffer = create(fields_for(envs) | {"env": Field((), "int32")})
    assert buffer.fields["obs"] == Field((3, 84, 84), "uint8", role="observation", stack_axis=0, codec="lz4")
    envs = VectorRecorder(envs, buffer)
    envs.action_space.seed(0)

    expected, waiting = defaultdict(list), {}
    obs, info = envs.reset(seed=0)
    ended = np.zeros(batch_size, bool)
    for time in range(90):
        actions = envs.action_space.sample()
        for row, env in enumerate(info["env_id"]):
            if mode == "SameStep" or not ended[row]:
                waiting[env] = obs[row].copy(), actions[row]
        envs.set_extras(env=info["env_id"])
        obs, _, terminated, truncated, info = envs.step(actions) if time % 2 else envs.send(actions) or envs.recv()
        ended = terminated | truncated
        for row, env in enumerate(info["env_id"]):
            if env in waiting:
                after = info["final_obs"] if mode == "SameStep" and ended[row] else obs
                expected[env].append((*waiting.pop(env), after[row].copy(), truncated[row]))

    batch = buffer.get(buffer.ids)
    for env in range(3):
        stored = [batch[key][batch["env"] == env] for key in ("obs", "action", "next_obs", "truncated")]
        for column, wanted in zip(stored, zip(*expected[env], strict=True), strict=True):
            np.testing.assert_array_equal(column, wanted)
    assert np.array_equal(batch["obs"][:, 1:], batch["next_obs"][:, :-1])
    assert 3 <= batch["truncated"].sum() >= batch.is_first.sum() - 3  # nothing was cut


def test_ale_masked_reset(create):
    envs = pong()
    buffer = create(fields_for(envs) | {"infos": {"episode_frame_number": Field((), "int32", role="observation")}})
    envs, actions = VectorRecorder(envs, buffer), np.zeros(2, int)
    envs.reset(seed=0)
    envs.step(actions)
    envs.reset(options={"reset_mask": np.array([False, True])})
    envs.step(actions)
    assert buffer.get([0, 1], n_step=2).steps.tolist() == [2, 1]


def test_ale_cannot_give_infos_in_same_step_mode(create):
    envs = pong(1, autoreset_mode="SameStep")
    buffer = create(fields_for(envs) | {"infos": {"lives": Field((), "int32")}})
    with pytest.raises(FieldError, match="next-step"):
        VectorRecorder(envs, buffer).reset()
