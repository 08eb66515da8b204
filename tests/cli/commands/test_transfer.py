"""That `copy`, `import` and `export` pass their options on. The formats have tests of their own."""

import dataclasses
import inspect

import h5py
import numpy as np
import pytest

import diskreplay
from diskreplay import formats
from tests.helpers import pairs


def contents(path):
    with diskreplay.open(path, readonly=True) as buffer:
        return pairs(buffer)


@pytest.mark.parametrize(
    ("command", "function"),
    [("copy", formats.copy_stores), ("import", formats.import_dataset), ("export", formats.export_dataset)],
)
def test_every_keyword_is_an_option(cli, command, function):
    keywords = {name for name, one in inspect.signature(function).parameters.items() if one.kind is one.KEYWORD_ONLY}
    if "episodes" in keywords:
        keywords |= {field.name for field in dataclasses.fields(formats.EpisodeFilter)}
    options = {f"--{name.replace('_', '-')}" for name in keywords - {"episodes", "progress", "labels"}}
    assert options <= set(cli(command, "--help").replace(",", " ").split())


def test_merging(cli, store, tmp_path):
    report = cli.json("copy", store, store, tmp_path / "new")
    assert (report["transitions"], report["episodes"]) == (40, 10)
    assert contents(tmp_path / "new") == contents(store) * 2
    info = cli.json("info", tmp_path / "new")
    assert (info["capacity"], info["alpha"]) == (40, 0.5)


def test_adding_to_a_store_says_what_it_holds_now(cli, store, tmp_path):
    new, dataset = tmp_path / "new", tmp_path / "a.zarr"
    count = cli.json("copy", store, new, "--capacity", "none", "--alpha", "none")["transitions"]
    assert cli("copy", store, new, "--append").startswith(f"{new} now holds {2 * count} transitions")
    cli("export", store, dataset)
    report = cli("import", dataset, new, "--exist-ok")
    assert report.startswith(f"{new} now holds {2 * count} transitions") and "not added again: 1." in report


def test_copying_with_other_settings(cli, store, tmp_path):
    options = (
        "--capacity",
        "none",
        "--alpha",
        "none",
        "--codec",
        "zstd",
        "--drop-fields",
        "action",
        "--min-return",
        10,
    )
    assert "8 transitions in 2 episodes" in cli("copy", store, tmp_path / "new", *options)
    info = cli.json("info", tmp_path / "new")
    assert (info["capacity"], info["alpha"], list(info["fields"])) == (None, None, ["obs", "reward"])
    assert info["fields"]["obs"]["codec"] == "zstd"


def test_copying_a_checkpoint_into_less_room(cli, store, tmp_path):
    text = cli(
        "copy", store, tmp_path / "new", "--checkpoint", "early", "--capacity", 2, "--alpha", 1, "--fields", "obs"
    )
    assert "capacity is smaller: 8." in text
    assert contents(tmp_path / "new") == [(104, 105), (105, 106)]


@pytest.mark.parametrize(("format", "name"), [("d4rl", "a.h5"), ("zarr", "a.zip"), ("minari", "root/game/a-v0")])
def test_out_and_in_again(cli, store, tmp_path, format, name):
    export = ("export", store, tmp_path / name, "--format", format, "--complete")
    assert "10 transitions in 2 episodes" in cli(*export, "--checkpoint", "early")
    assert "--overwrite" in cli.refusal(*export)
    assert cli.json(*export, "--overwrite")["transitions"] == 14
    report = cli.json("import", tmp_path / name, tmp_path / "new", "--capacity", 50, "--alpha", 1)
    assert (report["format"], report["transitions"], report["episodes"]) == (format, 14, 3)
    assert contents(tmp_path / "new") == contents(store)[2:16]
    info = cli.json("info", tmp_path / "new")
    assert (info["capacity"], info["alpha"]) == (50, 1)


def test_importing_counts_the_final_observations_that_it_lacked(cli, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["observations"] = np.arange(12.0).reshape(6, 2)
        file["actions"] = file["rewards"] = np.ones(6)
        file["extra"] = np.zeros(6)
        file["terminals"] = np.arange(6) == 1
    options = ("--episode-length", 4, "--frame-stack", 2, "--codec", "lz4", "--skip", "extra")
    text = cli("import", tmp_path / "a.h5", tmp_path / "new", *options)
    for fact in ("5 transitions in 2 episodes", "Fields: obs, action, reward\n", "repeats obs: 1.", "observation: 1."):
        assert fact in text
    obs = cli.json("info", tmp_path / "new")["fields"]["obs"]
    assert (obs["shape"], obs["codec"]) == ([2, 2], "lz4")


def test_the_fields_to_change_in_any_case(cli, store, tmp_path):
    cli("copy", store, tmp_path / "new", "--rename", "Reward=Pay", "--cast", "Pay=float64, OBS=float64")
    with diskreplay.open(tmp_path / "new", readonly=True) as buffer:
        assert buffer.fields["Pay"].dtype == buffer.fields["obs"].dtype == "float64"
