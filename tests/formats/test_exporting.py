import dataclasses
import json
import threading

import gymnasium
import h5py
import minari
import numpy as np
import pytest
import zarr

import diskreplay
from diskreplay import ArgumentError, Field, FieldError, FormatError, NotEnoughDataError, NotFoundError
from diskreplay.formats import EpisodeFilter, export_dataset
from diskreplay.formats.pipeline import store_reader
from tests.formats.builders import (
    WITH_ACTION,
    add_run,
    contents,
    imported,
    labels_of,
    names_in,
    setting,
    store_of,
    story,
)
from tests.helpers import assert_same, folder_bytes, step

TARGETS = {"minari": "pong/random-v0", "d4rl": "data.hdf5", "zarr": "data.zarr", "robomimic": "demos.hdf5"}
every_format = pytest.mark.parametrize("format", TARGETS)


def exported(source, tmp_path, format, **options):
    destination = tmp_path / "out" / TARGETS[format]
    return export_dataset(source, destination, format=format, **options), destination


def load_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "out"))
    assert list(minari.list_local_datasets()) == ["pong/random-v0"]
    return minari.load_dataset("pong/random-v0")


def random_value(field, random):
    if isinstance(field, dict):
        return {name: random_value(member, random) for name, member in field.items()}
    if field.dtype is str:
        return "é😀 " * int(random.integers(3))
    if field.nbytes is None and not field.shape:
        return [{"n": int(random.integers(9)), "text": "\ud800\0"}, None, 0.1][: random.integers(4)]
    shape = [random.integers(3) if length is None else length for length in field.shape]
    return random.integers(2 if field.dtype == bool else 100, size=shape).astype(field.dtype)


def random_store(path, fields, lengths=(4, 1, 3), **options):
    random = np.random.default_rng(0)
    observed = {leaf.path[0] for leaf in diskreplay.leaves(fields) if leaf.next_path}
    with diskreplay.create(path, fields=fields, **options) as buffer:
        for number, length in enumerate(lengths):
            values = random_value(fields, random)
            for index in range(length):
                after, is_last = random_value(fields, random), index == length - 1
                ends = {"terminated": is_last and number != 0, "truncated": is_last and number != 1}
                buffer.add(values | {f"next_{name}": after[name] for name in observed} | ends)
                values = after
    return path


@pytest.mark.parametrize("format", [*TARGETS, "lerobot"])
def test_a_step_field_that_is_named_like_a_next_value_stays_a_field(path, tmp_path, format):
    fields = WITH_ACTION | {"next_action": WITH_ACTION["action"]}
    source, options = random_store(path, fields), {"fps": 10, "task": "lift"} if format == "lerobot" else {}
    export_dataset(source, dataset := tmp_path / "out" / TARGETS.get(format, format), format=format, **options)
    report, store = imported(dataset)
    assert setting(store, "fields") == fields and report.episodes == 3


@every_format
def test_parallel_episodes_come_out_whole_and_a_cut_is_a_truncation(path, tmp_path, format, any_blocks):
    with diskreplay.create(path, fields=WITH_ACTION) as buffer:
        for tick in range(4):
            add_run(buffer, 10 + tick, 1, "terminated" if tick == 1 else None, env=0)
            add_run(buffer, 20 + tick, 1, "truncated" if tick == 2 else None, env=1)
        report, dataset = exported(buffer, tmp_path, format)
    assert (report.transitions, report.episodes, report.cut) == (8, 4, 2)
    json.dumps(dataclasses.asdict(report))
    assert story(imported(dataset)[1]) == [
        "10>11 11>12 terminated",
        "20>21 21>22 22>23 truncated",
        "12>13 13>14 truncated",
        "23>24 truncated",
    ]


@every_format
def test_an_evicted_start_is_marked_and_complete_leaves_it_out(path, tmp_path, format):
    store_of(path, (0, 7, "terminated"), (20, 6, "terminated"), capacity=10)
    report, dataset = exported(path, tmp_path, format)
    assert (report.episodes, report.start_evicted) == (2, 1)
    store = imported(dataset)[1]
    assert [len(episode["obs"]) for episode in contents(store)] == [4, 6]
    assert setting(store, "metadata")["episode_attributes"]["start_evicted"] == [True, False]

    exported(path, tmp_path, format, episodes=EpisodeFilter(complete=True), overwrite=True)
    assert [episode["obs"].tolist() for episode in contents(imported(dataset, "complete")[1])] == [[*range(20, 26)]]


FLAT = {
    "state": Field((2, 3), "float16", role="observation", codec="lz4"),
    "actions": Field((2,), "uint8"),
    "score": Field((1,), "float64", role="reward"),
    "infos": {"lives": Field((), "int16"), "z": Field((2,), "complex64")},
    "empty": Field((0,), "float32"),
}
NESTED = {
    "obs": {"text": Field((), str, role="observation"), "seen": Field((2,), "bool", role="observation")},
    "goal": Field((), "uint64", role="observation"),
    "action": {"move": Field((), "int8"), "say": Field((), str)},
    "reward": Field((3,), "float32", role="reward"),
    "cost": Field((), "float32", role="reward"),
    "note": Field((), str),
}
ANYTHING = NESTED | {
    "points": Field((None, 2), "float32", role="observation", codec="zstd"),
    "tree": Field((), "json"),
    "../up": Field((), "int8"),
    "a.b": Field((), "int8"),
    "a": {"b": Field((None, None), "int8")},
    "zarr.json": Field((0, 2), "int8"),
}


@pytest.mark.parametrize(
    ("format", "name", "fields"),
    [
        ("d4rl", "data.hdf5", FLAT),
        ("minari", "data-v0", FLAT),
        ("minari", "data-v0", NESTED),
        ("robomimic", "data.hdf5", FLAT),
        ("robomimic", "data.hdf5", NESTED | {"action": Field((), str)}),
        ("zarr", "data.zarr", FLAT),
        ("zarr", "data.zarr.zip", ANYTHING),
    ],
)
def test_importing_an_export_gives_the_same_store(path, tmp_path, format, name, fields, any_blocks):
    random_store(path, fields, metadata={"gamma": 0.5, "bound": [float("inf")]})
    export_dataset(path, tmp_path / name, format=format)
    report, store = imported(tmp_path / name)
    assert report.format == format
    assert_same(contents(store), contents(path))
    assert diskreplay.leaves(setting(store, "fields")) == diskreplay.leaves(fields)
    assert setting(store, "metadata") == setting(path, "metadata")
    assert names_in(tmp_path) == sorted([name, "imported", "store"])


@pytest.mark.parametrize(("shape", "stack_axis"), [((4, 84, 84), 0), ((32, 32, 3), None), ((40, 40), None)])
def test_minari_loads_images_losslessly(path, tmp_path, monkeypatch, shape, stack_axis):
    image = Field(shape, "uint8", role="observation", stack_axis=stack_axis)
    random_store(path, WITH_ACTION | {"obs": image, "lives": Field((), "int8")})
    _, folder = exported(path, tmp_path, "minari")
    dataset = load_minari(tmp_path, monkeypatch)
    assert (dataset.total_episodes, dataset.total_steps, dataset.spec.version) == (3, 8, 0)
    assert dataset.observation_space == gymnasium.spaces.Box(0, 255, shape, np.uint8)
    for episode, stored in zip(dataset.iterate_episodes(), contents(path), strict=True):
        assert_same(episode.observations, np.concatenate([stored["obs"], stored["next_obs"][-1:]]))
        found = episode.actions, episode.rewards, episode.terminations, episode.truncations, episode.infos["lives"]
        assert_same([*found], [stored[key] for key in ("action", "reward", "terminated", "truncated", "lives")])
    assert setting(imported(folder)[1], "fields")["obs"] == image


def test_minari_loads_nested_fields_and_text(path, tmp_path, monkeypatch):
    exported(random_store(path, NESTED), tmp_path, "minari")
    dataset = load_minari(tmp_path, monkeypatch)
    episode, stored = dataset[0], contents(path)[0]
    assert episode.observations["obs"]["text"] == stored["obs"]["text"] + stored["next_obs"]["text"][-1:]
    assert all(text in dataset.action_space["say"] for text in episode.actions["say"])
    assert dataset.observation_space["goal"].high == 2**64 - 1
    assert_same(episode.infos["cost"], stored["cost"])


def test_minari_takes_recorded_spaces_where_they_fit(path, tmp_path, monkeypatch):
    box = {"type": "Box", "dtype": "float32", "shape": [2], "low": -1.0, "high": [100, 200]}
    discrete = {"type": "Discrete", "dtype": "int64", "start": 0, "n": 100}
    members = [Field((2,), "float32", role="observation"), Field((3,), "float32", role="observation")]
    fields = WITH_ACTION | {"obs": dict(zip("01", members, strict=True))}
    metadata = {"observation_space": {"type": "Tuple", "subspaces": [box, box]}, "action_space": discrete}
    exported(random_store(path, fields, metadata=metadata), tmp_path, "minari")
    dataset = load_minari(tmp_path, monkeypatch)
    assert dataset.action_space == gymnasium.spaces.Discrete(100)
    fitting, derived = dataset.observation_space.spaces
    assert (fitting.low.tolist(), fitting.high.tolist()) == ([-1, -1], [100, 200])
    assert derived == gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    assert_same(dataset[0].observations[1][:-1], contents(path)[0]["obs"]["1"])


def test_the_minari_id_follows_the_folder(path, tmp_path, monkeypatch):
    store_of(path, (0, 2))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "root"))
    for name in ("top-v1", "one/two/deep-v2"):
        export_dataset(path, tmp_path / "root" / name, format="minari")
    assert list(minari.list_local_datasets()) == ["top-v1", "one/two/deep-v2"]
    with pytest.raises(ArgumentError, match="--dataset-id"):
        export_dataset(path, tmp_path / "unversioned", format="minari")
    export_dataset(path, tmp_path / "unversioned", format="minari", dataset_id="my/set-v3")
    assert minari.MinariDataset(tmp_path / "unversioned/data").id == "my/set-v3"


def test_d4rl_layout(path, tmp_path):
    _, dataset = exported(store_of(path, (10, 2, "terminated"), (20, 1)), tmp_path, "d4rl")
    with h5py.File(dataset) as file:
        assert {name: array[:].tolist() for name, array in file.items()} == {
            "observations": [10, 11, 20],
            "next_observations": [11, 12, 21],
            "actions": [-10, -11, -20],
            "rewards": [10, 11, 20],
            "terminals": [False, True, False],
            "timeouts": [False, False, True],
        }


@pytest.mark.parametrize("name", ["data.zarr", "data.zarr.zip"])
def test_zarr_layout(path, tmp_path, name):
    export_dataset(store_of(path, (10, 2, "terminated"), (20, 1)), tmp_path / name, format="zarr")
    store = zarr.storage.ZipStore(tmp_path / name, mode="r") if "zip" in name else str(tmp_path / name)
    root = zarr.open_group(store, mode="r")
    assert {key: array[:].tolist() for key, array in root["data"].arrays()} == {
        "obs": [10, 11, 20],
        "action": [-10, -11, -20],
        "reward": [10, 11, 20],
    }
    assert_same(root["meta/episode_ends"][:], np.array([2, 3]))


def test_zarr_reads_each_type_that_is_exported(path, tmp_path):
    values = {name: np.arange(6).reshape(3, 2).astype(name) for name in ("bool", "uint64", "float16", "complex64")}
    with diskreplay.create(path, fields={name: Field((2,), name) for name in values}) as buffer:
        buffer.extend(values | {"terminated": np.ones(3, bool), "truncated": np.zeros(3, bool)})
    export_dataset(path, tmp_path / "a.zarr", format="zarr")
    found = zarr.open_group(str(tmp_path / "a.zarr"), mode="r")["data"]
    assert_same({name: found[name][:] for name in values}, values)


def test_a_zarr_export_that_lost_a_chunk_is_refused(path, tmp_path):
    _, dataset = exported(store_of(path, (0, 3)), tmp_path, "zarr")
    (dataset / "data/obs/0").unlink()
    with pytest.raises(FormatError, match="'data/obs' is missing or lacks chunks"):
        imported(dataset)


@pytest.mark.parametrize(
    ("format", "extra", "named"),
    [
        ("minari", {"points": Field((None,), "int8")}, "points"),
        ("minari", {"tree": Field((), "json")}, "tree"),
        ("minari", {"a/b": Field((), "int8")}, "a/b"),
        ("minari", {"action": Field((), "complex64")}, "action"),
        ("minari", {"x": Field((), "int8"), "infos": {"x": Field((), "int8")}}, "infos/x"),
        ("d4rl", {"say": Field((), str)}, "say"),
        ("d4rl", {"obs": dict.fromkeys("ab", WITH_ACTION["obs"])}, "obs/b"),
        ("d4rl", {"reward": dict.fromkeys("ab", WITH_ACTION["reward"])}, "reward/a"),
    ],
)
def test_a_field_that_the_format_cannot_hold_is_named(path, tmp_path, format, extra, named):
    random_store(path, WITH_ACTION | extra)
    with pytest.raises(FieldError, match=f"cannot hold.*'{named}'.*--fields"):
        exported(path, tmp_path, format)
    assert names_in(tmp_path) == ["store"]


def test_text_that_hdf5_would_change_is_refused(path, tmp_path):
    with diskreplay.create(path) as buffer:
        buffer.add(step(0) | {"action": "a\0b"})
    with pytest.raises(FieldError, match=r"'action'.*NUL"):
        exported(path, tmp_path, "minari")


@every_format
def test_chosen_fields(path, tmp_path, format):
    _, dataset = exported(store_of(path, (0, 3)), tmp_path, format, fields=["action", "obs"])
    assert list(setting(imported(dataset)[1], "fields")) == ["obs", "action"]
    with pytest.raises(FieldError, match="no field is named 'ob'"):
        exported(path, tmp_path, format, fields=["ob"], overwrite=True)


def test_an_action_under_another_name(path, tmp_path):
    random_store(path, {"obs": WITH_ACTION["obs"], "move": Field((), "int8")})
    with pytest.raises(FieldError, match=r"\['move'\].*--action"):
        exported(path, tmp_path, "d4rl")
    report, dataset = exported(path, tmp_path, "d4rl", action="move")
    assert "all 0" in report.notes[0]
    with h5py.File(dataset) as file:
        assert (file["actions"].dtype, file["rewards"][:].tolist()) == (np.int8, [0] * 8)


@pytest.mark.parametrize(
    ("conditions", "indices"),
    [
        ({}, [0, 1, 2, 3]),
        ({"complete": True}, [0, 1, 3]),
        ({"min_return": 21, "max_return": 63}, [1, 2, 3]),
        ({"min_length": 2, "max_length": 2}, [1]),
        ({"indices": range(1, 4), "exclude": [2]}, [1, 3]),
        ({"indices": [3, 0, np.int64(0)]}, [0, 3]),
        ({"indices": []}, []),
        ({"indices": [slice(None, 2), range(2, 4)], "exclude": [slice(1, 3)]}, [0, 3]),
    ],
)
def test_filters(path, conditions, indices):
    store_of(path, (0, 1, "terminated"), (10, 2, "truncated"), (20, 3), (30, 1, "terminated"))
    with diskreplay.open(path) as buffer:
        assert [index for index, _ in EpisodeFilter(**conditions).select(buffer)] == indices


@pytest.mark.parametrize("conditions", [{"indices": [-2]}, {"indices": range(10**12)}, {"exclude": {1}}])
def test_an_episode_that_does_not_exist(path, conditions):
    with diskreplay.open(store_of(path, (0, 1))) as buffer, pytest.raises(NotFoundError, match="episodes 0 to 0"):
        EpisodeFilter(**conditions).select(buffer)


@pytest.mark.parametrize("conditions", [{"indices": 3}, {"exclude": [True]}, {"min_length": -1}, {"max_return": "1"}])
def test_bad_filters(conditions):
    with pytest.raises(ArgumentError):
        EpisodeFilter(**conditions)


def test_nothing_to_export(path, tmp_path):
    with pytest.raises(NotEnoughDataError, match="it is empty"):
        exported(store_of(path), tmp_path, "zarr")


@every_format
def test_the_destination_is_replaced_only_when_asked_and_only_whole(path, tmp_path, format):
    store_of(path, (0, 2), (10, 2))
    _, dataset = exported(path, tmp_path, format)
    before = folder_bytes(tmp_path)
    with pytest.raises(FileExistsError, match="--overwrite"):
        exported(path, tmp_path, format)

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        exported(path, tmp_path, format, overwrite=True, progress=interrupt)
    assert folder_bytes(tmp_path) == before
    exported(path, tmp_path, format, overwrite=True, episodes=EpisodeFilter(indices=[1]))
    assert names_in(dataset.parent) == [dataset.name]
    assert story(imported(dataset)[1]) == ["10>11 11>12 truncated"]


def test_overwrite_spares_the_store_and_other_folders(path, tmp_path):
    store_of(path, (0, 2))
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis").write_text("years of work")
    before = folder_bytes(tmp_path)
    for destination in (path, path / "inside", tmp_path, tmp_path / "mine"):
        with pytest.raises((ArgumentError, FileExistsError)):
            export_dataset(path, destination, format="zarr", overwrite=True)
    assert folder_bytes(tmp_path) == before


def test_a_checkpoint(path, tmp_path):
    with diskreplay.create(path, fields=WITH_ACTION, capacity=2) as buffer:
        add_run(buffer, 0, 2)
        buffer.checkpoint("early")
        add_run(buffer, 50, 9)
    with diskreplay.open(path, checkpoint="early") as early:
        _, dataset = exported(early, tmp_path, "d4rl")
    assert story(imported(dataset)[1]) == ["0>1 1>2 truncated"]


@every_format
def test_the_snapshot_holds_while_a_writer_laps_the_store(path, tmp_path, format, tiny_chunks, monkeypatch):
    monkeypatch.setattr(store_reader, "_MAPPED_BYTES", 1)  # one row a block, each from a new handle
    with diskreplay.create(path, fields=WITH_ACTION, capacity=12) as buffer:
        add_run(buffer, 0, 12, "terminated")
        calls = []

        def lap(done, total):
            calls.append((done, total))
            add_run(buffer, 100, 12, "terminated")
            buffer.flush()

        _, dataset = exported(buffer, tmp_path, format, progress=lap)
    assert calls == [(done, 12) for done in range(1, 13)]
    assert contents(imported(dataset)[1])[0]["obs"].tolist() == list(range(12))
    assert not [thread for thread in threading.enumerate() if "read-ahead" in thread.name]


LABELS = [
    {
        "success": True,
        "score": 0.5,
        "seed": 2**64 - 1,
        "task": "é\0",
        "tags": ["a", 1],
        "xy": [[1, 2]],
        "mixed": [1, 2.5],
    },
    {},
    {"id": 7, "num_samples": "many", "a/b": {"c": None}, "huge": 10**30, "long": [0.5] * 10_000, "name": "x" * 70_000},
]


@every_format
def test_labels_come_back_and_discarded_episodes_do_not(path, tmp_path, format, any_blocks):
    with diskreplay.open(store_of(path, (0, 2, "terminated"), (10, 2), (20, 2), (30, 2, "truncated"))) as buffer:
        for first, labels in zip((0, 4, 6), LABELS, strict=True):
            buffer.label(first, **labels)
        buffer.discard([2])
    report, dataset = exported(path, tmp_path, format)
    store = imported(dataset)[1]
    assert (report.transitions, [episode["obs"][0] for episode in contents(store)]) == (6, [0, 20, 30])
    assert_same(labels_of(store), LABELS)
    assert setting(store, "metadata") == {}


@every_format
def test_updated_values_and_added_fields(path, tmp_path, format):
    with diskreplay.open(store_of(path, (0, 3, "terminated"))) as buffer:
        buffer.add_field("value", Field((2,), "float32"), default=7)
        buffer.update([1], {"reward": [0.5], "value": [[1, 2]]})
    (values,) = contents(imported(exported(path, tmp_path, format)[1])[1])
    assert (values["reward"].tolist(), values["value"].tolist()) == ([0, 0.5, 2], [[7, 7], [1, 2], [7, 7]])


def test_a_discard_during_the_export_changes_nothing(path, tmp_path, monkeypatch):
    monkeypatch.setattr(store_reader, "_MOST_PIECES", 1)
    with diskreplay.open(store_of(path, *[(10 * n, 2, "terminated") for n in range(8)])) as buffer:
        _, dataset = exported(buffer, tmp_path, "d4rl", progress=lambda *_: buffer.discard([15]))
    assert story(imported(dataset)[1])[7] == "70>71 71>72 terminated"


@every_format
def test_a_subset(path, tmp_path, format):
    with diskreplay.open(store_of(path, *[(10 * n, 3, "terminated") for n in range(1, 4)])) as buffer:
        buffer.label(3, success=True)
        _, dataset = exported(buffer.subset(EpisodeFilter(labels={"success": True})), tmp_path, format)
        assert story(imported(dataset)[1]) == ["20>21 21>22 22>23 terminated"]
        report, dataset = exported(buffer.subset(newest=4), tmp_path, format, overwrite=True)
        assert story(imported(dataset, "newest")[1]) == ["22>23 terminated", "30>31 31>32 32>33 terminated"]
        assert report.start_evicted == 1


@every_format
def test_jpeg_images_come_back_as_the_same_pixels(path, tmp_path, format):
    frames = np.random.default_rng(0).integers(256, size=(4, 32, 40, 3), dtype=np.uint8)
    camera = Field(frames.shape[1:], "uint8", role="observation", codec="jpeg")
    with diskreplay.create(path, fields=WITH_ACTION | {"obs": camera}) as buffer:
        steps = {"action": [0, 1, 2], "reward": [0, 0, 1], "terminated": [0, 0, 1], "truncated": [0, 0, 0]}
        buffer.extend(steps | {"obs": frames[:-1], "next_obs": frames[1:]})
    store = imported(exported(path, tmp_path, format)[1])[1]
    assert_same(contents(store), contents(path))
    assert setting(store, "fields")["obs"].codec == ("jpeg" if format == "minari" else "lz4")
