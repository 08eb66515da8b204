"""A sync that fails may have lost pages, and the kernel tells only its caller."""

import errno
import gc
import itertools
import os
import pickle
from contextlib import contextmanager

import pytest

import diskreplay
from diskreplay.session import background
from tests.children import Child, wait_until
from tests.helpers import SCALARS, pairs, run_of, step
from tools.torture import patches

CODES = [errno.EIO, errno.ENOSPC, errno.EDQUOT]
REMEDY = "close every handle that writes and open the store again"


@pytest.fixture(autouse=True)
def no_real_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def buffer(path):
    """Ids 0 to 4 are in checkpoint "a", and 5 to 9 are not flushed."""
    buffer = diskreplay.create(path, capacity=100, alpha=1, fields=SCALARS)
    buffer.extend(run_of(0, 5))
    buffer.checkpoint("a")
    buffer.extend(run_of(5, 5))
    yield buffer
    close_despite_failure(buffer)


def close_despite_failure(buffer):
    try:
        buffer.close()
    except OSError as error:
        assert REMEDY in str(error)


@contextmanager
def failing_sync(code=errno.EIO, after=0):
    def strike(*call):
        if next(counter) == after:
            raise OSError(code, os.strerror(code))

    counter = itertools.count()
    with patches.listening(["fsync"], strike):
        yield


def fail_a_flush(buffer, code=errno.EIO):
    with failing_sync(code), pytest.raises(OSError, match=REMEDY) as caught:
        buffer.flush()
    return caught.value.errno


def names(buffer):
    return [checkpoint.name for checkpoint in buffer.checkpoints()]


@pytest.mark.parametrize("code", CODES)
def test_a_failed_background_flush_warns_and_keeps_the_older_checkpoint(buffer, path, monkeypatch, code):
    def fail_once(descriptor):
        if failures and os.fstat(descriptor).st_ino == (path / "chunks/00000001.rows").stat().st_ino:
            raise OSError(failures.pop(), "injected")

    failures = [code]
    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.warns(RuntimeWarning, match="background flush failed") as warned:
        buffer._session.background.wake()
        wait_until(lambda: len(warned))
    with pytest.raises(OSError, match=REMEDY) as caught:
        buffer.checkpoint("b", keep=1)
    assert caught.value.errno == code and names(buffer) == ["a"]
    assert type(pickle.loads(pickle.dumps(caught.value))) is OSError


@pytest.mark.parametrize("code", CODES)
def test_every_handle_learns_of_a_failure_in_a_process_that_has_died(buffer, path, code):
    with Child(lambda: (fail_a_flush(buffer, code) for _ in "1")) as child:
        assert child.step() == code
    late = diskreplay.open(path)
    for handle in (buffer, late):
        for call, *given in (
            (handle.flush,),
            (handle.flush,),
            (handle.checkpoint, "b"),
            (handle.delete_checkpoint, "a"),
            (handle.update_metadata, {"a": 1}),
            (handle.clear,),
        ):
            with pytest.raises(OSError, match=REMEDY):
                call(*given)
        assert len(handle.sample(4).ids) == 4
        with pytest.raises(OSError, match=REMEDY):
            handle.close()
    with diskreplay.open(path) as again:
        assert pairs(again) == [(i, i + 1) for i in range(10)] and names(again) == ["a"]


@pytest.mark.parametrize("code", CODES)
def test_no_failed_sync_of_a_checkpoint_deletes_the_older_one(path, code):
    failed = 0
    for after in itertools.count():
        folder = path / str(after)
        buffer = diskreplay.create(folder, capacity=100, alpha=1, fields=SCALARS)
        buffer.add(step(0)), buffer.checkpoint("a"), buffer.add(step(1))
        try:
            with failing_sync(code, after):
                buffer.checkpoint("b", files={"model": b"weights"}, keep=1)
        except OSError:
            failed, wanted = failed + 1, "a"
        else:
            wanted = "b"
        close_despite_failure(buffer)
        with diskreplay.open(folder) as again:
            assert names(again) == [wanted] and len(again.restore().ids) == (1 if wanted == "a" else 2)
        if after > failed + 1:  # one may be made good, when the manifest finds no room at first
            break
    assert failed >= 9


def test_a_checkpoints_own_file_that_finds_no_room_stops_nothing_else(buffer):
    with failing_sync(errno.EDQUOT), pytest.raises(OSError):
        buffer.checkpoint("b", files={"model": b"weights"})
    assert buffer.checkpoint("b").ids == range(10)


def test_opening_again_writes_anew_what_the_cache_calls_clean(buffer, path):
    def inodes():
        return {
            (path / name).stat().st_ino for name in ("chunks/00000001.rows", "chunks/00000001.data", "priorities-0")
        }

    fail_a_flush(buffer)
    close_despite_failure(buffer)
    with diskreplay.open(path, readonly=True) as reader:
        assert len(pairs(reader)) == 10
        with (path / "priorities-0").open("rb"):  # so that no number is used again
            before = inodes()
            with diskreplay.open(path) as again:
                assert not before & inodes()
                assert again.add(step(10)) == 10 and again.checkpoint("b", keep=1).ids == range(11)
        assert pairs(reader) == [(i, i + 1) for i in range(11)]
    assert diskreplay.verify(path) == []


def test_pages_that_have_left_the_cache_cost_their_rows_and_give_no_wrong_value(buffer, path):
    fail_a_flush(buffer)
    close_despite_failure(buffer)
    with (path / "chunks/00000001.data").open("r+b") as data:
        data.seek(data.read().index((8).to_bytes(8, "little")))
        data.write(bytes(8))
    with diskreplay.open(path, readonly=True) as reader:
        assert reader.ids == range(7)
    with pytest.warns(RuntimeWarning, match="ids 7 to 9"), diskreplay.open(path) as again:
        assert pairs(again) == [(i, i + 1) for i in range(7)]
    assert diskreplay.verify(path) == []


def test_an_update_whose_page_has_left_the_cache_reads_as_the_value_before(buffer, path):
    buffer.update([0], {"reward": [2]})
    buffer.flush()
    flushed = (values := path / "columns/0/00000001.1.values").read_bytes()
    buffer.update([0], {"reward": [3]})
    fail_a_flush(buffer)
    close_despite_failure(buffer)
    values.write_bytes(flushed)
    for readonly in (True, False):
        with diskreplay.open(path, readonly=readonly) as again:
            assert again.get(0)["reward"] == 2


def test_a_priority_whose_page_has_left_the_cache_reads_as_the_one_it_was_added_with(buffer, path):
    buffer.extend(run_of(10, 2), priority=[3, 4])
    buffer.sample(1)  # which copies the new rows' masses into the ring
    fail_a_flush(buffer)
    close_despite_failure(buffer)
    with (path / "priorities-0").open("r+b") as ring:
        os.pwrite(ring.fileno(), bytes(16), 8 * 10)
    with diskreplay.open(path, readonly=True) as reader:
        assert reader.priorities([10, 11]) == pytest.approx([3, 4])


def test_a_failure_while_mending_is_remembered_too(buffer, path):
    fail_a_flush(buffer)
    close_despite_failure(buffer)
    with failing_sync(errno.ENOSPC), pytest.raises(OSError, match="bytes free"):
        diskreplay.open(path)
    assert not list(path.rglob("*.new"))
    before = (path / "chunks/00000001.data").stat().st_ino
    with (path / "chunks/00000001.data").open("rb"), diskreplay.open(path) as again:
        assert len(again) == 10 and (path / "chunks/00000001.data").stat().st_ino != before


def test_a_dropped_handle_warns_of_a_failure(path):
    buffer = diskreplay.create(path, fields=SCALARS)
    buffer.add(step(0))
    fail_a_flush(buffer)
    with pytest.warns(RuntimeWarning, match="could not close") as warned:
        del buffer
        gc.collect()
        wait_until(lambda: len(warned))


def test_a_background_flush_that_lost_nothing_is_retried(buffer, path, monkeypatch):
    def rename(*given, **named):
        if failures:
            raise failures.pop()
        real(*given, **named)

    failures, real = [OSError(errno.EIO, "injected")], os.rename
    monkeypatch.setattr(background, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(os, "rename", rename)
    with pytest.warns(RuntimeWarning, match="will be retried"):
        buffer._session.background.wake()
        wait_until(lambda: b'"head":10' in (path / "manifest.json").read_bytes())
    buffer.flush()
