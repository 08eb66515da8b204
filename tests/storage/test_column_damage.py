"""Damage to marks and updated values is found, and never read as something else."""

import numpy as np
import pytest

import diskreplay
from diskreplay import DamagedStoreError, Field
from tests.helpers import SCALARS, run_of

FILES = ["00000001.marks", "00000001.1.values", "00000001.1.table"]


@pytest.fixture
def columns(path):
    with diskreplay.create(path, fields=SCALARS) as buffer:
        buffer.extend(run_of(0, 5, 1, "terminated"))
        buffer.extend(run_of(0, 5, 1))
        buffer.add_field("note", Field((), "int8"), default=1)
        buffer.update([2, 3], {"reward": [5, 6], "note": [7, 8]})
        buffer.end_episode(good=True)
        buffer.discard(0)
        buffer.checkpoint("a")
    return path / "columns" / "0"


@pytest.mark.parametrize("name", FILES)
def test_verify_finds_a_flipped_bit_anywhere(path, columns, name):
    file = columns / name
    original = file.read_bytes()
    for place in [*range(0, min(len(original), 140), 3), len(original) - 1]:
        file.write_bytes(original[:place] + bytes([original[place] ^ 4]) + original[place + 1 :])
        assert {damage.file.stem for damage in diskreplay.verify(path)} == {file.stem}, place


def test_verify_names_the_ids_of_a_damaged_value(path, columns):
    file = columns / FILES[1]
    file.write_bytes(file.read_bytes().replace(np.float32(6).tobytes(), np.float32(9).tobytes()))
    assert [damage.ids for damage in diskreplay.verify(path)] == [(range(3, 4),)]


@pytest.mark.parametrize("kept", [None, 0, 70])
@pytest.mark.parametrize("name", FILES)
def test_a_missing_or_short_file_is_never_read_as_no_change(path, columns, tmp_path, name, kept):
    file = columns / name
    file.unlink() if kept is None else file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(DamagedStoreError, match=file.stem), diskreplay.open(path, readonly=True) as buffer:
        buffer.get(buffer.ids)
    report = diskreplay.repair(path, tmp_path / "new")
    assert report.kept == 10 and any(file.stem in note for note in report.notes)


def test_repair_keeps_all_that_was_changed(path, columns, tmp_path):
    diskreplay.repair(path, tmp_path / "new")
    with diskreplay.open(tmp_path / "new") as buffer:
        batch = buffer.get([1, 2, 9])
        assert (batch["reward"].tolist(), batch["note"].tolist()) == ([1, 5, 1], [1, 7, 1])
        assert [(e.first_id, e.end, e.labels) for e in buffer.episodes()] == [(5, "truncated", {"good": True})]
        assert buffer.episode(0).discarded and buffer.defaults == {"note": 1}


def test_a_checkpoint_with_damaged_values_is_not_restored(path, columns):
    file = path / "checkpoints" / "1" / "columns" / FILES[1]
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    assert [(damage.file, damage.checkpoint) for damage in diskreplay.verify(path)] == [(file, "a")]
    with diskreplay.open(path) as buffer, pytest.raises(DamagedStoreError, match="checksum"):
        buffer.restore()
