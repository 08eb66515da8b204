"""The back end for Linux."""

from __future__ import annotations

import ctypes
import fcntl
import math
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from diskreplay.storage.system.cleanup import Descriptor

_FLOCK = struct.Struct("hhqqi4x")
_SYNC_FILE_RANGE_WRITE = 2
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def boot() -> bytes:
    """The same for all processes that share a page cache, and different after a reboot."""
    return Path("/proc/sys/kernel/random/boot_id").read_bytes()


def allocate(descriptor: int, start: int, end: int) -> None:
    """Give these bytes disk space, and make the file that long. Nobody may write them meanwhile."""
    os.posix_fallocate(descriptor, start, end - start)


def sync(descriptor: int, mapped: bool) -> None:
    """Make a file or folder durable. `mapped` says that it may have been written through a mapping."""
    os.fsync(descriptor)  # on Linux it covers those writes too


def start_writing(descriptor: int, size: int) -> None:
    """A hint to send the first `size` bytes, more than 0, to the disk now. A later `sync` reports any failure."""
    ctypes.CDLL(None).sync_file_range(descriptor, ctypes.c_int64(0), ctypes.c_int64(size), _SYNC_FILE_RANGE_WRITE)


def open_file(name: str, flags: int, folder: int, has_ranges: bool) -> Descriptor:
    """`has_ranges` is for the one file on which locks on different bytes must be told apart."""
    return Descriptor.open(name, flags, folder)


def set_lock(file: Descriptor, kind: int, start: int, length: int, wait: bool) -> bool:
    """Returns False if another descriptor's lock is in the way. A length of 0 means all bytes from `start` on.

    A lock belongs to its descriptor, and conflicts with those of every other, also within one process.
    """
    command = fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK
    try:
        fcntl.fcntl(file.number, command, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))
    except (BlockingIOError, PermissionError):
        if wait:
            raise
        return False
    return True


def find_lock(file: Descriptor, start: int, length: int) -> tuple[int, int] | None:
    """The start and length of a lock that another descriptor has on any of these bytes."""
    answer = fcntl.fcntl(file.number, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, start, length, 0))
    kind, _, start, length, _ = _FLOCK.unpack(answer)
    return None if kind == fcntl.F_UNLCK else (start, length)


def renew_locks() -> None:
    """Take again any lock that the process may have lost without asking. Linux takes none away."""


def usable_cpus() -> int:
    """Schedulers such as SLURM bind a job to some CPUs, and containers give it a quota of their time."""
    return max(1, min([len(os.sched_getaffinity(0)), *_quotas()]))


def _quotas() -> Iterator[int]:
    """Those of this process's control group and of the groups around it, in versions 1 and 2 of cgroups."""
    try:
        groups = [line.split(":", 2) for line in _OWN_CGROUPS.read_text().splitlines()]
    except OSError:
        return
    for _, controllers, name in groups:
        if not controllers or "cpu" in controllers.split(","):
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # no such file, or "max" for no quota
                    text = " ".join((_CGROUPS / controllers / group / file).read_text() for file in files)
                    quota, period = map(int, text.split())
                    if quota > 0:
                        yield math.ceil(quota / period)
