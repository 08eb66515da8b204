"""With `check=True`, a flipped bit gives an error that names the id, or changes nothing."""

import os
import pickle
from contextlib import contextmanager

import numpy as np
import pytest

import diskreplay
from diskreplay import DamagedStoreError, Field
from tests.helpers import SCALARS, run_of

REWARD = Field((), "float32", role="reward")


def frames(time, env):
    """Three frames of 48 bytes, which compress well and differ little."""
    stack = np.full((3, 48), env, np.uint8)
    stack[:, 5] = time + np.arange(3)
    return stack


# A field, and its value at a time in an environment.
KINDS = {
    "vector": (Field(3, "int16", role="observation"), lambda time, env: [time, env, 7]),
    "stack": (Field((3, 6), "uint8", role="observation", stack_axis=0), lambda *at: frames(*at)[:, :6]),
    "last axis": (Field((6, 3), "uint8", role="observation", stack_axis=1), lambda *at: frames(*at)[:, :6].T),
    "lz4": (Field((3, 48), "uint8", role="observation", stack_axis=0, codec="lz4"), frames),
    "zstd": (Field((3, 48), "uint8", role="observation", stack_axis=0, codec="zstd"), frames),
    "text": (Field((), "str", role="observation"), lambda time, env: f"{time} in {env}"),
    "jpeg": (Field((3, 48), "uint8", role="observation", codec="jpeg"), lambda time, env: frames(20 * time, env)),
}
READS = [
    lambda buffer: buffer.get([2, 4]),
    lambda buffer: buffer.get(2, n_step=3),
    lambda buffer: buffer.get(3, n_step=2, fields=["next_obs"], decode=False),
    lambda buffer: buffer.get(4, returns_to_go=True, fields=["reward"]),
    lambda buffer: buffer.get_sequences([5], 4, burn_in=1),
    lambda buffer: buffer.get(6, offsets={"obs": [-2, 0]}),
    lambda buffer: buffer.get(1, offsets={"reward": [3]}),
]


def content(batch):
    return pickle.dumps([dict(batch), batch.ids, batch.steps, batch.discount, batch.is_first, batch.padded])


@contextmanager
def flipped(file, at):
    """In place, so that open handles see it."""
    with file.open("r+b", buffering=0) as opened:
        byte = os.pread(opened.fileno(), 1, at)
        os.pwrite(opened.fileno(), bytes([byte[0] ^ 1 << at % 7]), at)
        yield
        os.pwrite(opened.fileno(), byte, at)


def times_noticed(buffer, places, reads=READS):
    expected, noticed = [content(read(buffer)) for read in reads], 0
    for file, at in places:
        with flipped(file, at):
            for number, (read, right) in enumerate(zip(reads, expected, strict=True)):
                try:
                    assert content(read(buffer)) == right, (file.name, at, number)
                except DamagedStoreError as error:
                    assert error.id in buffer.ids and f"transition {error.id}" in str(error)
                    noticed += 1
    return noticed


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.long) if kind in ("jpeg", "text") else kind for kind in KINDS]
)
def test_no_flipped_bit_of_a_chunk_reaches_a_batch(path, kind):
    field, value = KINDS[kind]
    with diskreplay.create(path, fields={"obs": field, "reward": REWARD}) as buffer:
        for time, env in np.ndindex(5, 2):
            observed = {"obs": value(time, env), "next_obs": value(time + 1, env)}
            buffer.add(
                observed | {"reward": time + 1, "terminated": (time, env) == (4, 0), "truncated": False}, env=env
            )
    rows, data = (path / "chunks" / f"00000001.{suffix}" for suffix in ("rows", "data"))
    in_rows, in_data = range(64, rows.stat().st_size), range(data.stat().st_size)
    with diskreplay.open(path, readonly=True, check=True) as buffer:
        for file, places in ((rows, in_rows), (data, in_data[:: 23 if kind == "jpeg" else 1])):
            assert times_noticed(buffer, [(file, at) for at in places]) > len(places) // 2


@pytest.mark.parametrize("codec", [None, "lz4"])
@pytest.mark.parametrize(("depth", "size"), [(4, 7), (4, 64), (5, 45), (9, 77)])
def test_frames_that_are_hashed_four_at_a_time(path, codec, depth, size):
    played = np.random.default_rng(0).integers(256, size=(depth + 3, size), dtype=np.uint8)
    stacks = np.stack([played[time : time + depth] for time in range(4)])
    field = Field((depth, size), "uint8", role="observation", stack_axis=0, codec=codec)
    with diskreplay.create(path, fields={"obs": field}) as buffer:
        buffer.extend({"obs": stacks[:3], "next_obs": stacks[1:], "terminated": [False] * 3, "truncated": [False] * 3})
    data = path / "chunks" / "00000001.data"
    places = [(data, data.read_bytes().index(frame.tobytes()) + at) for frame in played for at in range(size)]
    with diskreplay.open(path, readonly=True, check=True) as buffer:
        batch = buffer.get([2, 0, 1])
        assert np.array_equal(batch["obs"], stacks[[2, 0, 1]]) and np.array_equal(batch["next_obs"], stacks[[3, 1, 2]])
        assert times_noticed(buffer, places, [lambda buffer: buffer.get([2, 0])]) == len(places)


def test_no_flipped_bit_of_an_updated_value_reaches_a_batch(path):
    with diskreplay.create(path, fields=SCALARS) as buffer:
        buffer.extend(run_of(0, 9, 1, "terminated"))
        buffer.add_field("latent", Field(3, "int16"))
        buffer.update([2, 3, 4], {"reward": [5, 6, 7], "latent": np.ones((3, 3), np.int16)})
    with diskreplay.open(path, readonly=True, check=True) as buffer:
        for file in (path / "columns" / "0").glob("*.values"):
            assert times_noticed(buffer, [(file, at) for at in range(64, 64 + 3 * 24)]) > 3 * 24
        assert file.exists()


@pytest.fixture
def damaged(path):
    """Made with `check=True`, and then the reward of id 3 was changed."""
    with diskreplay.create(path, fields=SCALARS, capacity=100, alpha=1, check=True) as buffer:
        buffer.extend(run_of(0, 8, np.arange(8) + 0.25, "terminated"))
        buffer.checkpoint("a")
        rows = path / "chunks" / "00000001.rows"
        with flipped(rows, rows.read_bytes().index(np.float32(3.25).tobytes()) + 2):
            yield buffer


def test_every_way_of_reading_checks_and_names_the_id(damaged, path):
    with (
        pickle.loads(pickle.dumps(damaged)) as copy,
        damaged.snapshot() as frozen,
        diskreplay.open(path, checkpoint="a", check=True) as saved,
    ):
        for read in (
            lambda: damaged.sample(8, replace=False),
            lambda: damaged.sample_sequences(1, 8, boundary="full"),
            lambda: damaged.sample_episodes(1),
            lambda: list(damaged.epoch(2)),
            lambda: next(damaged.follow(8, start=0)),
            lambda: damaged.statistics(),
            lambda: damaged.subset(newest=5).sample(5, replace=False),
            lambda: diskreplay.Mixture([damaged]).sample(500),
            lambda: copy.get(1, n_step=3),
            lambda: frozen.get(3),
            lambda: saved.get(3, fields=[]),
        ):
            with pytest.raises(DamagedStoreError, match=r"00000001\.rows: transition 3\b") as caught:
                read()
            assert pickle.loads(pickle.dumps(caught.value)).id == 3


def test_other_transitions_stay_readable_and_other_handles_do_not_check(damaged, path):
    assert damaged.get([0, 1, 4], n_step=2, gamma=1)["reward"].tolist() == [1.5, 3.5, 9.5]
    with diskreplay.open(path) as other:
        assert other.get(3)["reward"] != 3.25
