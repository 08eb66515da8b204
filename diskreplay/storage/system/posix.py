"""The back end for macOS and other POSIX systems. Its locks are in `posix_locks.py`."""

from __future__ import annotations

import errno
import fcntl
import os
import sys

from diskreplay.storage.system import posix_calls
from diskreplay.storage.system.cleanup import Descriptor

_PIECE = 1 << 20


def boot() -> bytes:
    if sys.platform == "darwin":
        return posix_calls.boot_session()
    import _posixshmem  # `multiprocessing.shared_memory` would remove the object when this process ends

    # POSIX has no boot id, but a shared memory object lasts exactly until the next boot. This one stays empty.
    with Descriptor(_posixshmem.shm_open(f"/diskreplay-boot-{os.geteuid()}", os.O_RDONLY | os.O_CREAT, 0o600)) as mark:
        status = os.fstat(mark)
    return repr((status.st_ino, status.st_ctime_ns)).encode()


def allocate(descriptor: int, start: int, end: int) -> None:
    """macOS has no `posix_fallocate`, so the bytes are written: those that are there as they are, and then zeros."""
    status = os.fstat(descriptor)
    has_holes = status.st_blocks * 512 < status.st_size
    at = start if has_holes else max(start, status.st_size)
    while at < end:
        size = min(end - at, _PIECE)
        there = os.pread(descriptor, size, at) if at < status.st_size else b""
        at += os.pwrite(descriptor, there or bytes(size), at)


def sync(descriptor: int, mapped: bool) -> None:
    if mapped:
        posix_calls.sync_mapped_pages(descriptor)  # POSIX does not say that `fsync` covers them
    os.fsync(descriptor)
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)  # on macOS, `fsync` leaves the bytes in the drive's own cache
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY):  # as on a file server
                raise


def start_writing(descriptor: int, size: int) -> None:
    """POSIX has no such hint."""


def usable_cpus() -> int:
    return os.cpu_count() or 1
