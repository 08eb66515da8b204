"""storage/system/ holds every call that differs between operating systems, and its two back ends agree."""

import ast
import errno
import fcntl
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import diskreplay
from diskreplay.storage.format.control import Word
from diskreplay.storage.system import backend, linux, posix, posix_locks
from diskreplay.storage.write import tail
from tests.children import Child

PACKAGE = Path(diskreplay.__file__).parent
SYSTEM = PACKAGE / "storage" / "system"
SOURCES = sorted(file for file in PACKAGE.rglob("*") if file.suffix in (".py", ".pyx", ".pxd", ".h"))

ONLY_LINUX = (
    r"/proc\b|/sys/|/dev/shm|F_OFD_|fallocate|fadvise|fdatasync|sync_file_range|O_TMPFILE|O_DIRECT\b|O_PATH|O_NOATIME"
    r"|MADV_HUGEPAGE|MAP_POPULATE|RUSAGE_THREAD|sched_[gs]etaffinity|memfd_create|copy_file_range|prctl|inotify|epoll"
    r"|pidfd|mremap|renameat2|os\.(waitid|pipe2|splice|eventfd)"
)
DIFFERS = (
    r"\b(fcntl|flock|lockf|fsync|msync|madvise|getrusage|getpagesize|PAGESIZE|sysctl\w*|shm_open|get_native_id)\b"
    r"|sys\.platform|__linux__|__APPLE__|\bimport (mmap|resource)\b|posix\.(mman|resource)"
)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it compares with Linux's own locks")


def code_of(file):
    """Without comments and docstrings, which may name any call."""
    text = file.read_text()
    if file.suffix == ".py":
        tree = ast.parse(text)
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""
        return ast.unparse(tree)
    return re.sub(r"# .*", "", text)


def test_calls_that_differ_between_systems_are_in_one_folder():
    found = {
        (str(file.relative_to(PACKAGE)), match[0])
        for file in SOURCES
        if file.parent != SYSTEM
        for match in re.finditer(f"{ONLY_LINUX}|{DIFFERS}", code_of(file))
    }
    # These may use only the public interface. They sync exports, which are no stores, and ask if there is a screen.
    allowed = {("formats", "fsync"), ("cli", "sys.platform")}
    # So may the shards, which lock and map two small files of their own by calls that Linux and macOS share.
    found -= {("integrations/ray/gate.py", call) for call in ("fcntl", "flock", "import mmap")}
    assert {(name, call) for name, call in found if (name.split("/")[0], call) not in allowed} == set()


def test_only_the_back_end_for_linux_needs_linux():
    found = {file.name for file in SOURCES if file.parent == SYSTEM and re.search(ONLY_LINUX, code_of(file))}
    # The second asks for huge pages and a thread's reads if USES_LINUX. A wheel has it only compiled.
    assert found == {"linux.py"} | {file.name for file in SYSTEM.glob("mapping.pyx")}


LIFE = """
import fcntl, os, sys
for name in [name for name in dir(fcntl) if name.startswith("F_OFD_")]:
    delattr(fcntl, name)
vars(os).pop("posix_fallocate", None)
import diskreplay
sys.addaudithook(lambda event, given: event == "open" and str(given[0]).startswith("/proc") and os._exit(3))
with diskreplay.create(sys.argv[1], capacity=9, alpha=1) as buffer, diskreplay.open(sys.argv[1]) as other:
    other.add(dict(obs=0, next_obs=1, terminated=False, truncated=False))
    buffer.sample(1), buffer.checkpoint("a"), buffer.snapshot().close(), diskreplay.get_threads()
    print(len(buffer.summary().writers), "diskreplay.storage.system.linux" in sys.modules)
"""


def run_with(name, *arguments):
    environment = os.environ | {"DISKREPLAY_BACKEND": name}
    return subprocess.run([sys.executable, "-c", *arguments], env=environment, capture_output=True, text=True)


def test_the_posix_back_end_works_without_what_only_linux_has_and_writes_the_same_stores(path):
    done = run_with("posix", LIFE, path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "2 False\n", "")
    with diskreplay.open(path) as buffer:
        assert buffer.restore("a").ids == range(1) and diskreplay.verify(path) == []


def test_a_full_chunk_goes_to_the_disk_early_only_while_a_flush_is_busy(path, monkeypatch):
    hinted, start_writing = [], backend.start_writing
    monkeypatch.setattr(backend, "start_writing", lambda *given: (start_writing(*given), hinted.append(given[1])))
    monkeypatch.setattr(tail, "USUAL_CHUNK", 3 << 20)
    monkeypatch.setattr(tail, "STEPS_PER_STREAM", 1)
    steps = {
        "value": np.random.default_rng(0).random((64, 8192)),
        "terminated": [False] * 64,
        "truncated": [False] * 64,
    }
    with diskreplay.create(path) as buffer:
        buffer._session.background.stop()
        buffer.extend(steps)
        assert hinted == []
        buffer._session.writing.membership.control[Word.DURABLE_HEAD] = -1
        buffer.extend(steps)
        assert hinted and set(hinted) == {2 << 20}
        assert np.array_equal(buffer.get(buffer.ids)["value"], np.tile(steps["value"], (2, 1)))
    assert diskreplay.verify(path) == []


def test_an_unknown_back_end_is_named():
    assert "DISKREPLAY_BACKEND is 'windows'" in run_with("windows", "import diskreplay").stderr


def opener(backend, folder, name):
    def open_it():
        directory = os.open(folder, os.O_RDONLY)
        try:
            return backend.open_file(name, os.O_RDWR | os.O_CREAT, directory, True)
        finally:
            os.close(directory)

    return open_it


@on_linux
@pytest.mark.parametrize("seed", range(3))
def test_posix_locks_behave_as_those_of_linux_inside_and_outside_the_process(tmp_path, seed):
    def locked(backend, file):
        return [backend.find_lock(file, at, 1) is not None for at in range(12)]

    def look_from_outside():
        while True:
            files = [opener(backend, tmp_path, backend.__name__)() for backend in backends]
            yield [locked(backend, file) for backend, file in zip(backends, files, strict=True)]

    chance, backends = random.Random(seed), (linux, posix_locks)
    openers = [opener(backend, tmp_path, backend.__name__) for backend in backends]
    with Child(look_from_outside) as outsider:
        sets, refused = [[open_it() for open_it in openers] for _ in range(3)], 0
        for _ in range(150):
            files = list(zip(backends, chosen := chance.choice(sets), strict=True))
            if chance.random() < 0.15:
                for file in chosen:
                    file.close()
                chosen[:] = [open_it() for open_it in openers]
            else:
                kind = chance.choice([fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK])
                start, length = chance.randrange(10), chance.randrange(4)
                real, imitated = (backend.set_lock(file, kind, start, length, False) for backend, file in files)
                assert real == imitated and locked(*files[0]) == locked(*files[1])
                refused += not real
            real, imitated = outsider.step()
            assert real == imitated
        assert refused > 10


def test_posix_locks_come_back_after_other_code_has_closed_the_file(tmp_path):
    def look():
        while True:
            yield posix_locks.find_lock(open_it(), 0, 100)

    open_it = opener(posix_locks, tmp_path, "control")
    file = open_it()
    assert posix_locks.set_lock(file, fcntl.F_RDLCK, 7, 1, True)
    with Child(look) as outsider:
        before = len(os.listdir("/dev/fd"))
        for _ in range(20):
            open_it().close()
        assert outsider.step() == (7, 1) and len(os.listdir("/dev/fd")) <= before + 1
        shutil.copy(tmp_path / "control", tmp_path / "copy")
        assert outsider.step() is None
        posix_locks.renew_locks()
        assert outsider.step() == (7, 1)
        file.close()
        assert outsider.step() is None


def test_posix_allocation_keeps_the_bytes_and_fills_the_holes(tmp_path):
    with (tmp_path / "file").open("w+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"kept", 100_000)
        posix.allocate(file.fileno(), 0, 3_000_001)
        assert file.read() == bytes(100_000) + b"kept" + bytes(2_899_997)
        assert os.fstat(file.fileno()).st_blocks * 512 > 3_000_000


@pytest.mark.parametrize(("code", "raises"), [(errno.ENOTSUP, False), (errno.EIO, True)])
def test_a_full_sync_is_asked_for_where_there_is_one(tmp_path, monkeypatch, code, raises):
    def refuse(descriptor, command):
        asked.append(command)
        raise OSError(code, os.strerror(code))

    asked = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    (tmp_path / "file").write_bytes(b"bytes")
    with (tmp_path / "file").open("rb") as file:
        try:
            posix.sync(file.fileno(), mapped=True)
        except OSError:
            asked.append("raised")
    assert asked == [51, "raised"][: 1 + raises]
