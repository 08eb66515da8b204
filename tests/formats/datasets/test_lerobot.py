"""`python -m tools.judges` has LeRobot itself read our exports, and write what we import."""

import json
import os
import shutil
import sys

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import diskreplay
from diskreplay import ArgumentError, Field, FieldError, FormatError
from diskreplay.cli import main
from diskreplay.formats import export_dataset, import_dataset
from diskreplay.formats.containers import parquet_pages
from diskreplay.formats.datasets.lerobot import names, output
from diskreplay.formats.datasets.lerobot.statistics import FeatureStatistics
from tests.formats.builders import contents, everything, flags, imported, labels_of, names_in, noted, setting, store_of
from tests.helpers import assert_same
from tools.fuzz.robots import CAMERA, image_file, picture, write_lerobot

PICTURES = np.stack([picture(20 * n) for n in range(8)])
OLD_DATA, OLD_VIDEO = "data/chunk-000/episode_000002.parquet", f"videos/chunk-000/{CAMERA}/episode_000002.mp4"


def assert_close(pixels, expected):
    assert pixels.shape == expected.shape and np.abs(pixels.astype(int) - expected).max() <= 7


def edit_info(source, **changes):
    (source / names.INFO).write_text(json.dumps(json.loads((source / names.INFO).read_text()) | changes))


def edit_table(file, **columns):
    table = pyarrow.parquet.read_table(file).to_pydict()
    pyarrow.parquet.write_table(pyarrow.table(table | columns), file)


@pytest.mark.parametrize("version", ["v2.0", "v2.1", "v3.0"])
def test_every_row_is_a_step_with_its_own_frame(tmp_path, version, any_blocks):
    report, store = imported(write_lerobot(tmp_path / "set", version))
    found, rows = everything(store), np.arange(8)
    assert (
        found["obs"]["state"][:, 0].tolist() == found["reward"].tolist() == (-1 - found["action"]).tolist() == [*rows]
    )
    assert found["next_obs"]["state"][:, 0].tolist() == [1, 2, 2, 3, 5, 6, 7, 7]
    assert_close(found["obs"]["images"]["top"], PICTURES)
    # The first episode has `next.done` on its last two rows.
    assert (rows[found["terminated"]].tolist(), rows[found["truncated"]].tolist()) == ([2], [3, 7])
    assert found["task"] == ["task 0"] * 3 + ["task 1"] + ["task 0"] * 4
    assert labels_of(store) == [{"episode_index": index, "task": f"task {index % 2}"} for index in range(3)]
    assert setting(store, "fields")["obs"]["images"]["top"].codec == "jpeg" and setting(store, "metadata")["fps"] == 10
    assert report.format == "lerobot" and noted(report, "lossy") and noted(report, "no final observation")


@pytest.mark.parametrize("large_bytes", [0, 1 << 20])
def test_image_files(tmp_path, monkeypatch, large_bytes):
    monkeypatch.setattr(parquet_pages, "_LARGE_BYTES", large_bytes)
    exact = imported(write_lerobot(tmp_path / "png", "v3.0", camera="PNG"), "exact")[1]
    assert_same(everything(exact)["obs"]["images"]["top"], PICTURES)
    with diskreplay.open(imported(write_lerobot(tmp_path / "jpeg", "v3.0", camera="JPEG"))[1]) as buffer:
        assert list(buffer.get(buffer.ids, decode=False)["obs/images/top"]) == [
            image_file(one, "JPEG") for one in PICTURES
        ]


def test_an_image_may_be_a_path_inside_the_dataset(tmp_path):
    source = write_lerobot(tmp_path / "set", "v2.1", (1,), "PNG")
    for folder in (source, tmp_path):
        (folder / "frame.png").write_bytes(image_file(picture(77), "PNG"))
    (data,) = source.glob("data/*/*")
    edit_table(data, **{CAMERA: [{"bytes": None, "path": "frame.png"}]})
    assert_same(everything(imported(source)[1])["obs"]["images"]["top"][0], picture(77))
    for path in ("../frame.png", str(tmp_path / "frame.png")):
        edit_table(data, **{CAMERA: [{"bytes": None, "path": path}]})
        with pytest.raises(FormatError, match="could lead out"):
            imported(source, "again")


def test_a_frame_is_found_by_its_time(tmp_path):
    source = write_lerobot(tmp_path / "set", "v2.1")
    edit_table(source / OLD_DATA, timestamp=[0.3, 0.0, 0.0, 0.2001])
    assert_close(everything(imported(source)[1])["obs"]["images"]["top"][4:], PICTURES[[7, 4, 4, 6]])


@pytest.mark.parametrize("frames, counted", [([0, 1, 2, 3], False), ([0, 1, 5, 6], True), ([3, 2, 1, 0], True)])
def test_rows_that_are_not_successive_frames_are_counted(tmp_path, frames, counted):
    source = write_lerobot(tmp_path / "set", "v2.1", camera="PNG")
    edit_table(source / OLD_DATA, frame_index=frames)
    report, store = imported(source)
    assert bool(noted(report, "'frame_index' skips or goes back.*: 1")) == counted
    assert everything(store)["reward"].tolist() == [*range(8)]


def test_a_corrected_task_is_exported_or_the_report_says_how(tmp_path):
    store = imported(write_lerobot(tmp_path / "set", "v2.1", camera="PNG"))[1]
    assert not noted(export_dataset(store, tmp_path / "same", format="lerobot"), "was not used")
    with diskreplay.open(store) as buffer:
        buffer.label(0, task="corrected")
    assert noted(export_dataset(store, tmp_path / "field", format="lerobot"), "was not used.*--fields.*: 1")
    export_dataset(store, tmp_path / "label", format="lerobot", fields=["obs", "action"])
    tasks = pyarrow.parquet.read_table(tmp_path / "label" / names.TASKS)["task"].to_pylist()
    assert tasks == ["corrected", "task 1", "task 0"]


def test_a_partial_download(tmp_path):
    source = write_lerobot(tmp_path / "set", "v2.1")
    (source / "data/chunk-000/episode_000000.parquet").unlink()
    (source / OLD_VIDEO).write_text("version https://git-lfs.github.com/spec/v1\n")
    report, store = imported(source)
    assert [labels["episode_index"] for labels in labels_of(store)] == [1] and noted(report, "1 of 3 episodes.*skip")
    assert imported(source, "blind", skip=[CAMERA])[0].episodes == 2
    (source / OLD_VIDEO).with_name("episode_000001.mp4").unlink()
    report = imported(source, "no videos")[0]
    assert report.episodes == 2 and noted(report, f"{CAMERA}.*no episode that is there has it")
    shutil.rmtree(source / "data")
    with pytest.raises(FormatError, match="none of its episodes"):
        imported(source, "none")


def test_a_partial_download_of_version_3(tmp_path):
    source = write_lerobot(tmp_path / "set", "v3.0")
    (source / f"videos/{CAMERA}/chunk-000/file-000.mp4").unlink()
    report, store = imported(source)
    assert_close(everything(store)["obs"]["images"]["top"], PICTURES[4:])
    assert noted(report, "1 of 3 episodes")


def test_a_dataset_that_another_script_wrote(tmp_path):
    """Its features and its columns differ, it has splits and labels of its own, and no timestamps."""
    source = write_lerobot(tmp_path / "set", "v2.0")
    features = json.loads((source / names.INFO).read_text())["features"]
    features["observation.effort"] = features.pop("action")
    edit_info(source, features=features, fps=10.0, splits={"train": "0:2", "test": "2:3"})
    for file in source.glob("data/*/*"):
        pyarrow.parquet.write_table(pyarrow.parquet.read_table(file).drop_columns("timestamp"), file)
    lines = (json.dumps({"episode_index": index, "tasks": ["a", "b"], "score": index / 2}) for index in range(3))
    (source / "meta/episodes.jsonl").write_text("\n".join(lines))
    (source / names.STATS).write_text('{"action": {"std": [NaN]}}')
    report, store = imported(source)
    assert everything(store)["action"].tolist() == [*range(-1, -9, -1)] and noted(
        report, "'observation.effort' is decl"
    )
    assert_close(everything(store)["obs"]["images"]["top"], PICTURES)
    assert labels_of(store)[2] == {"episode_index": 2, "tasks": ["a", "b"], "score": 1, "split": "test"}


def test_of_a_faster_video_the_nearest_frames_are_taken(tmp_path):
    source = write_lerobot(tmp_path / "set", "v2.1")
    edit_info(source, fps=2)
    assert_close(everything(imported(source)[1])["obs"]["images"]["top"], PICTURES)


def test_depth_files(tmp_path):
    source, depth = write_lerobot(tmp_path / "set", "v3.0", (1,), "PNG"), np.array([[0.25, 7.5]], np.float32)
    edit_table(next(source.glob("data/*/*")), **{CAMERA: [{"bytes": image_file(depth, "TIFF"), "path": None}]})
    assert_same(everything(imported(source)[1])["obs"]["images"]["top"][0], depth[..., None])


def test_statistics_by_episode_are_joined(tmp_path):
    source, parts = write_lerobot(tmp_path / "set", "v2.1", camera="PNG"), np.split(np.arange(8.0) ** 2, [3, 4])
    figures = [
        {f.__name__: [f(part)] for f in (np.min, np.max, np.mean, np.std)} | {"count": [len(part)]} for part in parts
    ]
    lines = [json.dumps({"episode_index": index, "stats": {"next.reward": one}}) for index, one in enumerate(figures)]
    (source / "meta/episodes_stats.jsonl").write_text("\r\n".join(lines) + "\r\n\r\n", "utf-8-sig")
    (source / "data/chunk-000/episode_000001.parquet").unlink()
    found, rows = setting(imported(source)[1], "metadata")["stats"]["reward"], np.r_[parts[0], parts[2]]
    assert np.ravel([*found.values()]) == pytest.approx([0, 49, rows.mean(), rows.std(), 7])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: os.truncate(root / OLD_DATA, 900), "episode_000002.parquet.*no footer"),
        (lambda root: os.truncate(root / OLD_VIDEO, 900), "episode 2 .*episode_000002.mp4 is damaged"),
        (lambda root: (root / OLD_VIDEO).write_text("#EXTM3U\n#EXTINF:1,\nepisode_000000.mp4\n"), "no MP4 video"),
        (lambda root: edit_table(root / OLD_DATA, timestamp=[0, 0.1, 0.2, 0.4]), "episode 2 .*no frame at 0.400 s"),
        (lambda root: edit_table(root / OLD_DATA, episode_index=[2, 2, 2, 7]), "episode 2 .*3 rows.*gives it 4"),
        (lambda root: edit_table(root / OLD_DATA, task_index=[0, 0, 0, 5]), "episode 2 .*index 5"),
        (lambda root: edit_table(root / OLD_DATA, action=[[1.0], [1.0], [], [1.0]]), "episode 2 .*different lengths"),
        (lambda root: (root / "meta/tasks.jsonl").write_text("{}"), "tasks.jsonl is damaged"),
        (lambda root: (root / "meta/episodes.jsonl").write_text("[]"), "episodes.jsonl is damaged"),
        (lambda root: edit_info(root, codebase_version="v1.6"), "v1.6"),
        (lambda root: edit_info(root, storage_format="lance"), "plug-in 'lance'"),
        (lambda root: edit_info(root, data_path="../{episode_index}.parquet"), "could lead out"),
        (lambda root: edit_info(root, video_path="/{video_key}"), "could lead out"),
        (lambda root: edit_info(root, data_path="{episode_index:9999999999d}"), "none of its episodes"),
        (lambda root: (root / "meta/episodes_stats.jsonl").write_text("{}"), "'stats' cannot be read.*skip"),
        (lambda root: shutil.copy(root / OLD_DATA, root / OLD_DATA.replace("2", "3")), "episode 2 .*is also in"),
        (lambda root: (root / OLD_VIDEO).symlink_to((root / OLD_VIDEO).rename(root.parent / "set.mp4")), "leads out"),
    ],
)
def test_refusals_name_the_place(tmp_path, damage, message):
    damage(write_lerobot(tmp_path / "set", "v2.1"))
    with pytest.raises(FormatError, match=message):
        imported(tmp_path / "set")
    assert set(names_in(tmp_path)) <= {"set", "set.mp4"}


@pytest.mark.parametrize(("module", "extra"), [("av", "video"), ("pyarrow.parquet", "parquet")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module, extra):
    source = write_lerobot(tmp_path / "set", "v3.0")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(FormatError, match=rf"diskreplay\[{extra}\]"):
        imported(source)


def test_names_that_would_collide():
    features = ["observation.state", "observation.state.arm", "observation.images.a", "action", "action.arm", "reward"]
    assert ["/".join(key) for key in names.store_keys([*features, "next.reward", "task"]).values()] == [
        *(
            "obs/state",
            "obs/state.arm",
            "obs/images/a",
            "action",
            "action.arm",
            "source_reward",
            "reward",
            "source_task",
        )
    ]


FIELDS = {
    "obs": {
        "state": Field((2,), "float64", role="observation"),
        "top": Field((16, 24, 3), "uint8", role="observation", codec="zstd"),
        "wrist": Field((3, 16, 24), "uint8", role="observation", codec="jpeg", quality=70),
        "planar": Field((3, 16, 24), "uint8", role="observation"),
        "image_mask": Field((2, 2), "bool", role="observation", stack_axis=0),
    },
    "action": Field((1,), "uint64"),
    "reward": Field((), "float16", role="reward"),
    "timestamp": Field((), "float64"),
    "a/b": Field((), str),
}
LABELS = [{"task": "lift", "success": True}, {"tags": ["é", {"a": 1.5}]}, {}]


def observation(n):
    planar = picture(20 * n).transpose(2, 0, 1)
    return {"state": [n, 0.1], "top": picture(20 * n), "wrist": planar, "planar": planar, "image_mask": np.eye(2) > n}


@pytest.fixture
def robot(path):
    with diskreplay.create(path, fields=FIELDS, metadata={"fps": 5, "lab": "west"}) as buffer:
        for n in range(8):
            step = {
                "obs": observation(n),
                "next_obs": observation(n + (n not in (2, 3, 7))),
                "action": [n],
                "reward": n,
            }
            buffer.add(
                step | {"timestamp": 1e9 + n, "a/b": f"é{n}", "terminated": n in (2, 3), "truncated": n in (3, 7)}
            )
        for first, labels in zip((0, 3), LABELS, strict=False):
            buffer.label(first, **labels)
    return path


def exported(store, **options):
    return export_dataset(store, store.with_name("set"), format="lerobot", **options), store.with_name("set")


def test_there_and_back(robot, any_blocks):
    report, dataset = exported(robot)
    again = imported(dataset)[1]
    assert_same(contents(again), contents(robot))
    assert labels_of(again) == LABELS and noted(report, "final observation") and noted(report, "empty task.*: 2")
    assert [setting(again, name) for name in ("fields", "metadata")] == [FIELDS, {"fps": 5, "lab": "west"}]


def test_the_files_are_as_lerobots_loader_needs_them(robot, monkeypatch):
    monkeypatch.setattr(output, "DATA_MEGABYTES", 0)
    monkeypatch.setattr(output, "_ROW_GROUP_BYTES", 1)
    monkeypatch.setattr(output, "FILES_IN_A_CHUNK", 2)
    dataset = exported(robot, task="wait", fps=4)[1]
    info, stats = (json.loads((dataset / name).read_text()) for name in (names.INFO, names.STATS))
    files = sorted(dataset.glob("data/*/*.parquet"))
    rows = pyarrow.concat_tables(map(pyarrow.parquet.read_table, files)).to_pydict()
    episodes = pyarrow.concat_tables(
        map(pyarrow.parquet.read_table, sorted(dataset.glob("meta/episodes/*/*")))
    ).to_pylist()
    assert set(rows) == set(info["features"]) >= {"observation.images.top", "observation.img_mask", "source.timestamp"}
    assert (rows["index"], rows["task_index"], rows["action"]) == ([*range(8)], [0] * 3 + [1] * 5, [*range(8)])
    assert rows["timestamp"] == [0, 0.25, 0.5, 0, 0, 0.25, 0.5, 0.75]
    assert [(one["dataset_from_index"], one["dataset_to_index"]) for one in episodes] == [(0, 3), (3, 4), (4, 8)]
    places = [{name: one[f"data/{name}"] for name in ("chunk_index", "file_index")} for one in episodes]
    assert [dataset / info["data_path"].format(**place) for place in places] == files
    with diskreplay.open(robot) as buffer:
        assert rows["observation.images.wrist"][5]["bytes"] == buffer.get(5, decode=False)["obs/wrist"]
    assert stats["next.reward"]["std"] == pytest.approx([np.arange(8).std()]) and stats["action"]["q50"] == [3.5]
    assert np.allclose(stats["observation.images.planar"]["mean"], PICTURES.mean((0, 1, 2))[:, None, None] / 255)
    assert episodes[2]["stats/action/min"] == [4] and stats["observation.images.top"]["count"] == [8]
    tasks = pyarrow.parquet.read_table(dataset / names.TASKS)
    assert tasks["task"].to_pylist() == ["lift", "wait"] and tasks.schema.pandas_metadata["index_columns"] == ["task"]


def test_av1_follows_sudden_changes(path, capfd):
    down, across = np.mgrid[:64, :96]
    frames = np.uint8([np.dstack([down + 74 * n % 190, across + 122 * n % 150, across + down]) for n in range(8)])
    with diskreplay.create(path, fields={"camera": Field(frames.shape[1:], "uint8")}) as buffer:
        buffer.extend({"camera": frames, "terminated": flags(8, 2, 7), "truncated": flags(8)})
    report, dataset = exported(path, video="av1")
    assert capfd.readouterr().err == "" and noted(report, "video, which is lossy")
    assert np.abs(everything(imported(dataset)[1])["camera"].astype(int) - frames).mean((1, 2, 3)).max() < 4


@pytest.mark.skipif(not hasattr(os, "sched_getscheduler"), reason="only Linux tells a thread's policy")
def test_av1_leaves_the_callers_scheduling_alone(path):
    with diskreplay.create(path, fields={"camera": Field((64, 64, 3), "uint8")}) as buffer:
        buffer.add({"camera": np.zeros((64, 64, 3), np.uint8), "terminated": True, "truncated": False})
    exported(path, video="av1")
    assert os.sched_getscheduler(0) != os.SCHED_FIFO


def test_video_files_stay_short(robot, monkeypatch, capfd):
    monkeypatch.setattr(output, "LONGEST_VIDEO_SECONDS", 1)
    dataset = robot.with_name("set")
    assert main(["export", str(robot), str(dataset), "--format", "lerobot", "--video", "h264", "--fps", "5"]) == 0
    assert capfd.readouterr().err == ""
    assert names_in(dataset / "videos/observation.images.top/chunk-000") == ["file-000.mp4", "file-001.mp4"]
    again = imported(dataset)[1]
    assert_close(everything(again)["obs"]["top"], PICTURES)
    assert_close(everything(again)["obs"]["planar"], PICTURES.transpose(0, 3, 1, 2))
    assert labels_of(again) == LABELS


def test_an_imported_dataset_keeps_its_keys_when_exported(tmp_path):
    source = write_lerobot(tmp_path / "theirs", "v2.1", camera="JPEG")
    store = imported(source)[1]
    dataset = exported(store)[1]
    before, after = (json.loads((root / names.INFO).read_text()) for root in (source, dataset))
    assert set(after["features"]) == {*before["features"], names.TRUNCATED} and after["fps"] == 10
    assert after["features"]["observation.state"]["names"] == ["x", "y"]
    found, expected = everything(imported(dataset, "again")[1]), everything(store)
    assert found.pop("timestamp") == pytest.approx(expected.pop("timestamp"))
    assert_same(found, expected)


def test_a_large_array_gets_one_set_of_statistics(path):
    depth = np.arange(2 * 130 * 130, dtype=np.float32).reshape(2, 130, 130)
    with diskreplay.create(path, fields={"depth": Field((130, 130), "float32")}) as buffer:
        buffer.extend({"depth": depth, "terminated": flags(2, 1), "truncated": flags(2)})
    report, dataset = exported(path)
    found = json.loads((dataset / names.STATS).read_text())["depth"]
    assert (found["mean"], found["count"]) == ([[depth.mean(dtype=float)]], [2]) and noted(report, "'depth' is large")


def test_a_part_of_a_dataset_leads_to_the_whole(tmp_path):
    with pytest.raises(FormatError, match=rf"import {tmp_path / 'set'}\."):
        imported(write_lerobot(tmp_path / "set", "v2.1", camera="PNG") / OLD_DATA)


def test_what_cannot_be_exported(tmp_path, path):
    with pytest.raises(ArgumentError, match="whole number"):
        exported(store_of(tmp_path / "plain", (0, 2, "truncated")), fps=29.97)
    fields = {"notes": Field((), "json"), "odd": Field((17, 17, 3), "uint8")}
    with diskreplay.create(path, fields=fields) as buffer:
        buffer.add({"notes": [], "odd": np.zeros((17, 17, 3), np.uint8), "terminated": True, "truncated": False})
    with pytest.raises(FieldError, match=r"'notes'.*fields"):
        exported(path)
    with pytest.raises(FieldError, match=r"'odd'.*even"):
        exported(path, fields=["odd"], video="av1")
    assert names_in(tmp_path) == ["plain", "store"]


def test_quantiles_of_more_rows_than_fit_come_from_all_over():
    statistics = FeatureStatistics(4000)
    for block in np.split(np.arange(100_000)[:, None], 100):
        statistics.add(block, len(block))
    statistics.end_episode()
    found = statistics.as_json()
    assert np.ravel([found[name] for name in ("q10", "q50", "q90")]) == pytest.approx([1e4, 5e4, 9e4], abs=3000)
    assert found["mean"] == pytest.approx([49_999.5]) and statistics._held <= 4000


def test_the_real_sample(samples, path):
    """Without its camera, which `python -m tools.judges` has the time to decode."""
    report = import_dataset(samples / "lerobot-g1", path, skip=["observation.images.cam_high"])
    tables = [pyarrow.parquet.read_table(file) for file in sorted(samples.glob("lerobot-g1/data/*/*"))]
    assert everything(path)["action"].tolist() == pyarrow.concat_tables(tables)["action"].to_pylist()
    assert report.transitions == 393 + 343 and noted(report, "2 of 100 episodes")
    assert setting(path, "metadata")["stats"]["action"]["mean"] == pytest.approx(
        everything(path)["action"].mean(0), abs=1e-4
    )
