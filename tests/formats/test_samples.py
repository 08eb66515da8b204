"""Real datasets that other people wrote."""

import h5py
import minari
import numpy as np
import zarr

import diskreplay
from diskreplay.formats import export_dataset, import_dataset
from tests.formats.builders import contents, everything
from tests.helpers import assert_same


def test_door_there_and_back(samples, path, tmp_path):
    source = samples / "minari/D4RL/door/human-v2"
    report = import_dataset(source, path)
    assert (report.transitions, report.episodes, report.final_rows) == (6729, 25, 0)
    export_dataset(path, tmp_path / "door-v0", format="minari")
    original, again = (minari.MinariDataset(folder / "data") for folder in (source, tmp_path / "door-v0"))
    for name in ("observation_space", "action_space", "env_spec"):
        assert getattr(again, name) == getattr(original, name)
    for ours, theirs in zip(again, original, strict=True):
        assert_same(vars(ours), vars(theirs))
    export_dataset(path, tmp_path / "door.hdf5", format="d4rl")
    import_dataset(tmp_path / "door.hdf5", tmp_path / "flat")
    assert_same(contents(tmp_path / "flat"), contents(path))


def test_cartpole(samples, path):
    report = import_dataset(samples / "cartpole_v1.1.0.h5", path)
    assert (report.episodes, report.repeated_observations, report.final_rows) == (1582, 1448, 134)
    with h5py.File(samples / "cartpole_v1.1.0.h5") as file:
        rows = np.flatnonzero(file["episode_terminals"][:] <= file["terminals"][:])
        observations, actions, ends = (file[name][:] for name in ("observations", "actions", "episode_terminals"))
    values = everything(path)
    assert_same([values["obs"], values["action"]], [observations[rows], actions[rows]])
    assert_same(values["next_obs"], observations[rows + (ends[rows] == 0)])


def test_push_t(samples, path):
    report = import_dataset(samples / "pusht.zarr.zip", path, codec="lz4")
    assert (report.transitions, report.episodes) == (24_644, 151)
    with zarr.storage.ZipStore(samples / "pusht.zarr.zip") as store, diskreplay.open(path) as buffer:
        root, batch = zarr.open_group(store, mode="r"), buffer.get(range(24_000, 24_644))
        assert [episode.ids[-1] + 1 for episode in buffer.episodes()] == root["meta/episode_ends"][:].tolist()
        for name, array in root["data"].arrays():
            assert_same(batch[name], array[24_000:])
