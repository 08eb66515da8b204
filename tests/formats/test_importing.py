import functools
import gzip
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import diskreplay
from diskreplay import ArgumentError, FieldError, FormatError
from diskreplay.formats import copy_stores, dataset_formats, export_dataset, import_dataset, repeat_imports
from tests.formats.builders import (
    add_run,
    everything,
    imported,
    labels_of,
    names_in,
    noted,
    setting,
    store_of,
    story,
    write_hdf5,
)
from tests.formats.datasets.test_d4rl import CLEAN, OBSERVATIONS, WITH_NEXT
from tests.helpers import assert_same


@pytest.mark.parametrize("options", [{"ends": "truncated"}, {"skip": ["typo"]}, {"format": "csv"}, {"frame_stack": 0}])
def test_bad_options(file, tmp_path, options):
    with pytest.raises(ArgumentError, match="--"):
        imported(write_hdf5(file, CLEAN), **options)
    assert names_in(tmp_path) == [file.name]


def test_files_that_are_no_dataset(file):
    with pytest.raises(FileNotFoundError):
        imported(file)
    file.write_text("hello")
    with pytest.raises(FormatError, match=r"no known format.*D4RL.*Minari"):
        imported(file)
    for format in (one.name for one in dataset_formats()):
        with pytest.raises(FormatError):
            imported(file, format=format)
    file.write_bytes(write_hdf5(file, CLEAN).read_bytes()[:-10])
    with pytest.raises(FormatError, match="damaged"):
        imported(file)


def test_an_existing_store_is_left_alone(file):
    _, store = imported(write_hdf5(file, CLEAN))
    with pytest.raises(FileExistsError):
        imported(write_hdf5(file, WITH_NEXT))
    assert len(everything(store)["obs"]) == 6


def test_store_options_and_progress(file):
    calls = []
    options = {"capacity": 4, "alpha": 0.5, "codec": "zstd", "progress": lambda *counts: calls.append(counts)}
    report, store = imported(write_hdf5(file, CLEAN), **options)
    assert (report.transitions, report.evicted, calls[-1], setting(store, "alpha")) == (4, 2, (8, 8), 0.5)
    assert [field.codec for field in setting(store, "fields").values()] == ["zstd", None, None]
    assert setting(imported(file, "uncapped", alpha=1)[1], "capacity") == 8


def test_names_in_any_case(file):
    report, store = imported(write_hdf5(file, CLEAN), format="D4RL", codec="LZ4", last_row="Step")
    assert (report.format, setting(store, "fields")["obs"].codec) == ("d4rl", "lz4")


def test_images_get_lz4_only_where_it_helps(file):
    noise = np.random.default_rng(0).integers(256, size=(8, 32, 32, 3), dtype=np.uint8)
    write_hdf5(file, CLEAN | {"noise": noise, "flat": noise // 255, "vector": np.zeros((8, 5000))})
    for codec, expected in ((None, {"flat": "lz4"}), ("none", {})):
        fields = setting(imported(file, str(codec), codec=codec)[1], "fields")
        assert {name: field.codec for name, field in fields.items() if field.codec} == expected


def two_files(tmp_path):
    (tmp_path / "set").mkdir()
    later = WITH_NEXT | {"observations": np.float64(OBSERVATIONS + 100), "next_observations": OBSERVATIONS + 101.0}
    return write_hdf5(tmp_path / "set/part_9.h5", WITH_NEXT, run=1), write_hdf5(
        tmp_path / "set/part_10.h5", later, run=2
    )


@pytest.mark.parametrize("as_folder", [False, True])
def test_several_sources(tmp_path, path, as_folder):
    files, calls = two_files(tmp_path), []
    report = import_dataset(
        tmp_path / "set" if as_folder else files, path, alpha=1, progress=lambda *c: calls.append(c)
    )
    assert (report.transitions, setting(path, "capacity"), calls[0], calls[-1]) == (16, 16, (8, 16), (16, 16))
    assert_same(everything(path)["obs"], np.concatenate([OBSERVATIONS, np.float64(OBSERVATIONS + 100)]))
    assert labels_of(path) == [{"source": str(file)} for file in files for _ in range(3)]
    assert noted(report, r"metadata differs at \['run'\]")


def test_sources_whose_fields_differ(tmp_path, path):
    files = write_hdf5(tmp_path / "a.h5", CLEAN), write_hdf5(tmp_path / "b.h5", CLEAN | {"extra": np.ones(8)})
    with pytest.raises(FieldError, match=r"'extra' is absent in .*a.h5.*--skip"):
        import_dataset(files, path)
    assert import_dataset(files, path, skip=["extra"]).transitions == 12


@pytest.mark.parametrize("first_options", [{}, {"exist_ok": True}, {"capacity": 5}])
def test_exist_ok_adds_each_dataset_once(tmp_path, path, first_options):
    first, second = two_files(tmp_path)
    import_dataset(first, path, **first_options)
    report = import_dataset(first, path, exist_ok=True)
    assert (setting(path, "ids").stop, report.evicted) == (8, 0) and noted(report, "holds already.*: 1.")
    for _ in range(2):
        import_dataset([first, second], path, exist_ok=True, cast={"obs": "float32"})
        assert story(path)[-1] == "130>131 131>132 132>133 truncated"
        assert labels_of(path)[-1] == {"source": str(second)}
        assert len(setting(path, "ids")) == first_options.get("capacity", 16)
    assert names_in(tmp_path) == ["set", "store"]


def test_a_damaged_dataset_adds_nothing(tmp_path, path):
    first, second = two_files(tmp_path)
    import_dataset(first, path)
    damaged = write_hdf5(tmp_path / "damaged.h5", WITH_NEXT | {"terminals": np.arange(8)})
    with pytest.raises(FormatError, match=r"damaged\.h5"):
        import_dataset([second, damaged], path, exist_ok=True, cast={"obs": "float32"})
    assert len(setting(path, "ids")) == 8


def test_an_import_that_was_stopped_is_not_drawn_twice(tmp_path, path, monkeypatch):
    first, second = two_files(tmp_path)
    import_dataset(first, path)
    options = {"exist_ok": True, "cast": {"obs": "float32"}}

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.warns(match="keeps the 8"), pytest.raises(KeyboardInterrupt):
        patch.setattr(repeat_imports, "copy_stores", functools.partial(copy_stores, progress=stop))
        import_dataset(second, path, **options)
    assert noted(import_dataset(second, path, **options), r"discarded, as an import of .*part_10.h5 had stopped: 3")
    assert not noted(import_dataset(second, path, **options), "discarded")
    assert [episode.split(">")[0] for episode in story(path)] == ["10", "20", "30", "110", "120", "130"]


def test_a_stopped_import_is_found_among_episodes_that_have_a_source_of_their_own(tmp_path, path, monkeypatch):
    for name, start in (("first", 10), ("second", 20)):
        with diskreplay.open(store_of(tmp_path / name, (start, 2, "terminated"))) as buffer:
            buffer.label(0, source="human")
            export_dataset(buffer, tmp_path / f"{name}.zarr", format="zarr")
    import_dataset(tmp_path / "first.zarr", path)

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.warns(match="keeps the 2"), pytest.raises(KeyboardInterrupt):
        patch.setattr(repeat_imports, "copy_stores", functools.partial(copy_stores, progress=stop))
        import_dataset(tmp_path / "second.zarr", path, exist_ok=True)
    with diskreplay.open(path) as buffer:
        add_run(buffer, 30, 1, "terminated")
        buffer.label(buffer.ids[-1], source="human")
    import_dataset(tmp_path / "second.zarr", path, exist_ok=True)
    assert [episode.split(">")[0] for episode in story(path)] == ["10", "30", "20"]
    assert labels_of(path)[-1] == {"source": "human", "imported_from": str(tmp_path / "second.zarr")}


def test_a_store_that_another_rank_made_meanwhile(file, path):
    def another_rank(*_):
        if not path.exists():
            import_dataset(file, path, exist_ok=True)

    report = import_dataset(write_hdf5(file, WITH_NEXT), path, exist_ok=True, progress=another_rank)
    assert report.transitions == 8 and noted(report, "holds already")


def test_a_dataset_that_does_not_fit_stops_the_others(tmp_path, path):
    first, second = two_files(tmp_path)
    import_dataset(first, path)
    wider = write_hdf5(tmp_path / "wider.h5", WITH_NEXT | {"extra": np.ones(8)})
    with pytest.raises(FieldError, match=r"'extra' is absent in .*store.* in .*wider\.h5"):
        import_dataset([second, wider], path, exist_ok=True, cast={"obs": "float32"})
    assert len(setting(path, "ids")) == 8


def test_the_quality_of_jpeg(file):
    write_hdf5(file, CLEAN | {"camera": np.zeros((8, 32, 32, 3), np.uint8)})
    assert setting(imported(file, codec="jpeg", quality=50)[1], "fields")["camera"].quality == 50
    for options in ({"quality": 50}, {"codec": "jpeg", "quality": 101}):
        with pytest.raises(ArgumentError, match="--quality"):
            imported(file, "other", **options)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (pickle.dumps([1]), "pickle"),
        (gzip.compress(b"a"), "unpack it"),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("name", ["a.hdf5", "a.npz"])
def test_a_file_that_only_has_a_datasets_name(tmp_path, name, content, advice):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FormatError, match=advice):
        imported(tmp_path / name)


def test_a_folder_above_the_datasets_and_its_archive(tmp_path):
    (tmp_path / "top/task").mkdir(parents=True)
    two_files(tmp_path / "top/task")
    with pytest.raises(FormatError, match=r"holds datasets.*'task/set'"):
        imported(tmp_path / "top")
    for kind in ("zip", "tar"):
        with pytest.raises(FormatError, match="unpack it"):
            imported(Path(shutil.make_archive(tmp_path / "top", kind, tmp_path / "top")))
