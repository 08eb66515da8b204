from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from mpe2 import simple_spread_v4
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.collectors.utils import split_trajectories
from torchrl.envs import CatFrames, GymEnv, GymWrapper, PettingZooWrapper, SerialEnv, TransformedEnv
from torchrl.modules import QValueActor, ValueOperator
from torchrl.objectives import DDPGLoss, DQNLoss

import diskreplay
from diskreplay import ArgumentError, Field, FieldError
from diskreplay.integrations.torchrl import add_tensordict, fields_for, to_tensordict
from tests.helpers import SCALARS, run_of, step
from tests.integrations.envs import Noise
from tests.integrations.torchrl.releases import IS_OLDEST, Collector, not_in_oldest


def rollout(env, steps):
    torch.manual_seed(0)
    env.set_seed(0)
    return env.rollout(steps, break_when_any_done=False)


def assert_holds(converted, data):
    for key, value in data.items(include_nested=True, leaves_only=True):
        torch.testing.assert_close(converted[key], value, rtol=0, atol=0, msg=str(key))


def still(count, **more):
    """Steps whose observation never changes, so that only a flag or a cut separates them."""
    zeros, never = torch.zeros(count, 1), torch.zeros(count, 1, dtype=torch.bool)
    following = {"observation": zeros, "reward": zeros, "done": never, "terminated": never}
    return TensorDict({"observation": zeros, "next": following, **more}, [count]).clone()


def test_a_rollout_of_several_environments_comes_back(create):
    env = SerialEnv(2, lambda: GymEnv("CartPole-v1"))
    buffer = create(fields_for(env.fake_tensordict()))
    data = rollout(env, 60)
    ids = np.concatenate([add_tensordict(buffer, half) for half in data.chunk(2, 1)], 1)
    assert_holds(to_tensordict(buffer.get(ids)), data)
    assert list(buffer.fields.keys() - {"obs", "action", "reward"}) == []
    assert len(list(buffer.episodes())) == data["next", "done"][:, :-1].sum() + 2 > 2


def test_groups_of_agents_come_back(create):
    data = rollout(PettingZooWrapper(simple_spread_v4.parallel_env(max_cycles=4), categorical_actions=True), 8)
    buffer = create(fields_for(data))
    assert buffer.fields["reward"] == {"agent": Field((3,), "float32", role="reward")}
    assert_holds(to_tensordict(buffer.get(add_tensordict(buffer, data))), data)
    assert buffer.get([0], n_step=9).steps.tolist() == [4]


def test_dqn_loss_is_the_weighted_n_step_loss(create):
    data = rollout(GymEnv("CartPole-v1", categorical_action_encoding=True), 80)
    buffer = create(fields_for(data), capacity=100, alpha=1.0, seed=0)
    buffer.update_priorities(add_tensordict(buffer, data), np.arange(1, 81))
    network = nn.Linear(4, 2)
    loss = DQNLoss(QValueActor(network, action_space="categorical"), action_space="categorical", delay_value=False)
    loss.make_value_estimator(gamma=0.9)

    batch = buffer.sample(64, n_step=3, gamma=0.9).to_torch()
    sample = to_tensordict(batch)
    target = batch["reward"] + batch.discount * network(batch["next_obs"]).max(1).values
    errors = (network(batch["obs"])[range(64), batch["action"]] - target) ** 2
    weights = torch.ones(64) if IS_OLDEST else batch.weights
    torch.testing.assert_close(loss(sample)["loss"], (errors * weights).sum() / weights.sum())
    assert buffer.update_priorities(sample["index"], sample["td_error"].reshape(-1)) > 0


def test_ddpg_loss_falls(create):
    data = rollout(GymEnv("Pendulum-v1"), 50)
    buffer = create(fields_for(data), seed=0)
    add_tensordict(buffer, data)

    class Critic(nn.Linear):
        def forward(self, observation, action):
            return super().forward(torch.cat([observation, action], -1))

    actor = TensorDictModule(nn.Linear(3, 1), ["observation"], ["action"])
    loss = DDPGLoss(actor, ValueOperator(Critic(4, 1), ["observation", "action"]), delay_value=False)
    loss.make_value_estimator(gamma=0.0)
    optimizer = torch.optim.Adam(loss.parameters(), 0.2)
    values = []
    for _ in range(40):
        value = loss(to_tensordict(buffer.sample(32)))["loss_value"]
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        values.append(value.item())
    assert values[-1] < values[0] / 2


def test_sequences_have_a_mask(create):
    buffer = create(SCALARS)
    buffer.extend(run_of(0, 3, 1.0, "truncated"))
    data = to_tensordict(buffer.get_sequences([0, 2], 2))
    assert data.batch_size == (2, 2)
    assert data["collector", "mask"].tolist() == [[True, True], [True, False]]
    assert data["is_init"][..., 0].tolist() == [[True, False], [False, False]]
    assert data["next", "done"][..., 0].tolist() == [[False, False], [True, False]]
    assert data["next", "reward"].shape == (2, 2, 1)


@pytest.mark.parametrize("is_split", [False, True])
def test_trajectories_stay_apart_and_padding_stays_out(create, is_split):
    data = still(5, collector={"traj_ids": torch.tensor([0, 0, 0, 1, 1])})
    data = split_trajectories(data, prefix="collector") if is_split else data
    buffer = create(fields_for(data))
    assert add_tensordict(buffer, data).tolist() == ([[0, 1, 2], [3, 4, -1]] if is_split else [0, 1, 2, 3, 4])
    assert [len(episode.ids) for episode in buffer.episodes()] == [3, 2]


def test_one_step_with_keys_left_out_and_done_as_truncation(create):
    buffer = create(fields_for(still(1)))
    data = still(1, action_value=torch.ones(1, 2))
    data["next", "done"] = torch.ones(1, 1, dtype=torch.bool)
    batch = buffer.get([add_tensordict(buffer, data[0])])
    assert (batch["terminated"].tolist(), batch["truncated"].tolist()) == ([False], [True])


def test_text_and_json_go_both_ways(create):
    buffer = create(SCALARS | {"task": Field((), str), "notes": Field((), "json")})
    buffer.add(step(0) | {"task": "lift", "notes": [1, 2]})
    buffer.add(step(1) | {"task": "drop", "notes": {"a": None}})
    data = to_tensordict(buffer.get([0, 1]))
    assert fields_for(data) == buffer.fields
    batch = buffer.get(add_tensordict(buffer, data))
    assert (batch["task"], batch["notes"]) == (["lift", "drop"], [[1, 2], {"a": None}])


def test_misuse_is_named(create):
    buffer = create(SCALARS | {"index": Field((), "int64")})
    buffer.extend(run_of(0, 3) | {"index": [0, 1, 2]})
    with pytest.raises(FieldError, match="'index' would overwrite"):
        to_tensordict(buffer.get([0]))
    with pytest.raises(ArgumentError, match="n-step"):
        add_tensordict(buffer, to_tensordict(buffer.get([0], n_step=2, fields=["obs", "next_obs", "reward"])))
    with pytest.raises(FieldError, match="terminated"):
        add_tensordict(buffer, still(2).exclude(("next", "terminated")))
    assert len(buffer) == 3


@pytest.mark.parametrize(
    "marks",
    [
        lambda call: {"collector": {"traj_ids": torch.full((2,), call // 2)}},
        lambda call: {"episode": torch.full((2,), call // 2)},
        lambda call: {"is_init": torch.tensor([[call % 2 == 0], [False]])},
    ],
)
def test_trajectories_stay_apart_from_one_call_to_the_next(create, marks):
    buffer = create(fields_for(still(2)))
    for call in range(6):
        add_tensordict(buffer, still(2, **marks(call)))
        if call == 0:
            buffer.checkpoint("early")
    assert [len(episode) for episode in buffer.episodes()] == [4, 4, 4]
    buffer.restore()
    add_tensordict(buffer, still(2, **marks(1)))
    assert [len(episode) for episode in buffer.episodes()] == [4]


@not_in_oldest
def test_data_without_next_observations_is_refused(create):
    env = GymEnv("CartPole-v1")
    [data] = Collector(env, None, frames_per_batch=4, total_frames=4, compact_obs=True)
    buffer = create(fields_for(env.fake_tensordict()))
    for use in (
        fields_for,
        lambda data: fields_for(data.clone().rename_key_("observation", "joints")),
        partial(add_tensordict, buffer),
    ):
        with pytest.raises(FieldError, match="compact_obs=False"):
            use(data)
    assert len(buffer) == 0


@pytest.mark.parametrize(("channels", "frames", "dim"), [(1, 4, -3), (1, 2, -3), (1, 4, -1), (3, 4, -3)])
def test_the_stacks_of_cat_frames_are_stored_frame_by_frame(create, channels, frames, dim):
    space = spaces.Box(0, 255, (channels, 40, 40) if dim == -3 else (40, 40, channels), np.uint8)
    env = TransformedEnv(GymWrapper(Noise(space)), CatFrames(frames, dim, in_keys=["observation"]))
    data = rollout(env, 280)
    buffer = create(fields := fields_for(data))
    assert fields["obs"].stack_axis == dim % 3
    assert frames != 4 or fields_for(env.fake_tensordict()) == fields
    assert_holds(to_tensordict(buffer.get(add_tensordict(buffer, data))), data)
    # Noise does not compress, and each episode of 7 steps also stores its first stack.
    buffer.close()  # which gives back the room that was allocated ahead
    with diskreplay.open(buffer.path, readonly=True) as closed:
        assert closed.summary().disk_bytes < 1.9 * 280 * channels * 40 * 40


def test_a_changing_image_of_four_channels_is_no_stack():
    env = GymWrapper(Noise(spaces.Box(0, 255, (4, 40, 40), np.uint8)))
    assert fields_for(rollout(env, 2))["obs"].stack_axis is None
