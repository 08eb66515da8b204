"""Every change to a store's folder goes through here. Names never follow a link, so none reaches outside the folder."""

from __future__ import annotations

import errno
import mmap
import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from diskreplay.errors import DamagedStoreError
from diskreplay.storage.system import backend, locks
from diskreplay.storage.system.cleanup import Descriptor, or_undo
from diskreplay.storage.system.mapping import Mapping

MAX_RECORD_BYTES = 256 << 20
REWRITTEN_FILE = "rewritten.new"
_DIGEST_WINDOW = 16 << 20
_COPY_BYTES = 4 << 20
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_LINK = "it is a symbolic link, and a store follows none; `cp -rL` copies the store with real files in place of links"


class MissingFileError(DamagedStoreError):
    """A file is not there. For a chunk that may only mean that it has just been evicted."""

    def __reduce__(self) -> tuple[object, ...]:
        return DamagedStoreError, *super().__reduce__()[1:]  # a pickle names only public classes


class FullDiskError(OSError):
    """The disk, a quota or a limit on file sizes leaves no room."""

    def __reduce__(self) -> tuple[object, ...]:
        return OSError, *super().__reduce__()[1:]


class FailedWriteError(OSError):
    """The disk has failed a write that later syncs would pass over in silence."""

    @classmethod
    def of(cls, code: int, store: Path) -> FailedWriteError:
        code = code if code in errno.errorcode else errno.EIO
        return cls(
            code,
            f"a write to {store} has failed ({os.strerror(code)}), so what came after the last flush may not be on "
            "disk. Once the disk works and has room, close every handle that writes and open the store again. That "
            "writes it anew and keeps what is sound; `diskreplay verify` then checks the rest",
        )

    def __reduce__(self) -> tuple[object, ...]:
        return OSError, *super().__reduce__()[1:]


def temporary_memory(size: int) -> Mapping:
    """Memory that the kernel may write out to an unnamed file, when it needs the room."""
    with tempfile.TemporaryFile() as file:
        try:
            backend.allocate(file.fileno(), 0, size)
        except OSError as error:
            message = f"{error.strerror}: no room for a temporary file; set TMPDIR to a folder that has some"
            raise OSError(error.errno, message, tempfile.gettempdir()) from None
        return Mapping(file.fileno(), size, True)


class Folder:
    """A directory, held by descriptor so that it survives a change of working directory or a rename."""

    def __init__(self, path: Path, directory: Descriptor | None = None) -> None:
        self.path = path
        self._directory = directory or Descriptor.open(path, os.O_RDONLY | os.O_DIRECTORY)
        # Told of each sync that fails here, or in a child that is opened later.
        self.on_failed_sync: Callable[[OSError], object] | None = None

    @property
    def _descriptor(self) -> int:
        return self._directory.number

    def close(self) -> None:
        self.on_failed_sync = None
        self._directory.close()

    def child(self, name: str, create: bool = False) -> Folder:
        if create:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=self._descriptor)
        child = Folder(self.path / name, self.opened_folder(name))
        child.on_failed_sync = self.on_failed_sync
        return child

    def names(self) -> list[str]:
        # A descriptor of its own, because threads and forked children would share this one's position.
        with self.opened_folder(".") as again:
            return os.listdir(again)

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        """The caller closes it."""
        return self.opened(name, flags).detach()

    def opened(self, name: str, flags: int = os.O_RDONLY) -> Descriptor:
        file = self._open(name, flags | os.O_NONBLOCK)
        if not stat.S_ISREG(os.fstat(file.number).st_mode):
            file.close()
            raise DamagedStoreError(self.path / name, "it is not a regular file")
        return file

    def opened_folder(self, name: str) -> Descriptor:
        return self._open(name, os.O_RDONLY | os.O_DIRECTORY)

    def stat(self, name: str) -> os.stat_result:
        try:
            return os.stat(name, dir_fd=self._descriptor, follow_symlinks=False)
        except FileNotFoundError:
            raise MissingFileError(self.path / name, "it is missing") from None

    def has(self, name: str) -> bool:
        try:
            self.stat(name)
        except MissingFileError:
            return False
        return True

    def read(self, name: str) -> bytes:
        with self.opened(name) as descriptor, open(descriptor, "rb", closefd=False) as file:
            if os.fstat(descriptor).st_size > MAX_RECORD_BYTES:
                raise DamagedStoreError(self.path / name, f"it is larger than {MAX_RECORD_BYTES:,} bytes")
            return file.read()

    def map(self, name: str, size: int | None = None, writable: bool = False) -> Mapping:
        with self.opened(name, os.O_RDWR if writable else os.O_RDONLY) as descriptor:
            return Mapping(descriptor, os.fstat(descriptor).st_size if size is None else size, writable)

    def digest(self, name: str, limit: int = 1 << 62) -> str:
        """Of at most `limit` bytes. They are mapped, so no writer may shorten the file to less meanwhile."""
        state = xxhash.xxh3_64()
        with self.opened(name) as descriptor:
            size = min(os.fstat(descriptor).st_size, limit)
            # Few, large calls: a background thread waits for the GIL after each.
            for start in range(0, size, _DIGEST_WINDOW):
                length = min(_DIGEST_WINDOW, size - start)
                with mmap.mmap(descriptor, length, access=mmap.ACCESS_READ, offset=start) as window:
                    state.update(window)
        return state.hexdigest()

    def write(self, name: str, pieces: Iterable[bytes | memoryview], durable: bool = True) -> None:
        """Make a new file, in place of any that an interrupted call left."""
        self.remove(name)
        with self.opened(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
            for piece in pieces:
                rest = memoryview(piece).cast("B")
                while rest:
                    with self._explaining_full_disk(name, len(rest)):
                        rest = rest[os.write(descriptor, rest) :]
            if durable:
                with self._explaining_full_disk(name, os.fstat(descriptor).st_size):
                    self._sync(descriptor, is_new=True)

    def write_at(self, name: str, offset: int, content: bytes) -> None:
        rest = memoryview(content)
        with self.opened(name, os.O_WRONLY) as descriptor, self._explaining_full_disk(name, len(content)):
            while rest:
                rest = rest[os.pwrite(descriptor, rest, offset + len(content) - len(rest)) :]

    def replace(self, name: str, content: bytes | memoryview | Iterator[bytes | memoryview]) -> None:
        """Replace a file atomically and durably."""
        self.write(f"{name}.new", content if isinstance(content, Iterator) else [content])
        os.rename(f"{name}.new", name, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)
        self.sync()

    def unshare(self, name: str) -> None:
        """Before a file is changed in place, which must not reach a backup that was made of hard links."""
        with suppress(MissingFileError):
            if self.stat(name).st_nlink > 1:
                self.replace(name, memoryview(self.map(name)))

    def rewrite(self, name: str) -> None:
        """Put a synced copy of a file in its place. The caller syncs the folder.

        Writing over the file would not do: after a failed write, ext4 may go on treating its blocks as unwritten.
        """

        def copy() -> None:
            with self.opened(name) as original:
                self.write(REWRITTEN_FILE, iter(lambda: os.read(original, _COPY_BYTES), b""))
            os.rename(REWRITTEN_FILE, name, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)

        or_undo(copy, lambda: self.remove(REWRITTEN_FILE))

    def allocate(self, name: str, start: int, end: int, create: bool = False) -> None:
        """Give these bytes disk space. A store through a mapping into a hole is SIGBUS when the disk is full.

        Nobody may write them meanwhile: where the file system cannot allocate, glibc writes zeros over zeros.
        """
        flags = os.O_RDWR | (os.O_CREAT if create else 0)
        with self.opened(name, flags) as descriptor, self._explaining_full_disk(name, end - start):
            backend.allocate(descriptor, start, end)

    def grow(self, name: str, size: int, create: bool = False) -> None:
        """Allocate up to `size`, while others may be writing the file or growing it. Only new bytes are touched."""
        with self.opened(name, os.O_RDWR | (os.O_CREAT if create else 0)) as descriptor:
            if os.fstat(descriptor).st_size < size:
                with locks.Locks.holding(self, locks.GROWING, name):
                    if (start := os.fstat(descriptor).st_size) < size:
                        self.allocate(name, start, size)

    def fill_holes(self, name: str) -> None:
        """`cp` and `rsync` may leave holes where a file has zeros. Nobody may write it meanwhile."""
        with suppress(MissingFileError):
            status = self.stat(name)
            if status.st_blocks * 512 < status.st_size:
                self.allocate(name, 0, status.st_size)

    def shorten(self, name: str, size: int) -> None:
        with self.opened(name, os.O_RDWR) as descriptor:
            if os.fstat(descriptor).st_size > size:
                os.ftruncate(descriptor, size)

    def sync(self, name: str | None = None) -> None:
        """Make a file, or else the folder's list of names, durable. This covers writes through mappings."""
        if name is None:
            self._sync(self._descriptor)
        else:
            with self.opened(name) as descriptor:
                self._sync(descriptor, mapped=True)

    def start_writing(self, name: str, size: int) -> None:
        """Have the disk begin on a file's first bytes, which shortens a later `sync`."""
        with suppress(MissingFileError), self.opened(name) as descriptor:
            backend.start_writing(descriptor, size)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=self._descriptor)

    def remove_tree(self, name: str) -> None:
        if stat.S_ISDIR(self.stat(name).st_mode):
            with self.child(name) as folder:
                for inner in folder.names():
                    folder.remove_tree(inner)
            os.rmdir(name, dir_fd=self._descriptor)
        else:
            self.remove(name)

    def disk_bytes(self) -> int:
        total = 0
        for _, _, names, descriptor in os.fwalk(dir_fd=self._descriptor):
            for name in names:
                with suppress(FileNotFoundError):
                    total += os.stat(name, dir_fd=descriptor, follow_symlinks=False).st_blocks * 512
        return total

    def __enter__(self) -> Folder:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _sync(self, descriptor: int, is_new: bool = False, mapped: bool = False) -> None:
        try:
            backend.sync(descriptor, mapped)
        except OSError as error:
            # A new file that finds no room is thrown away, and that is an ordinary full disk.
            if self.on_failed_sync is not None and not (is_new and error.errno in _NO_ROOM):
                self.on_failed_sync(error)
            raise

    def _open(self, name: str, flags: int) -> Descriptor:
        try:
            with self._explaining_full_disk(name, 4096):
                return backend.open_file(name, flags | os.O_NOFOLLOW, self._descriptor, name == locks.CONTROL_FILE)
        except FileNotFoundError:
            raise MissingFileError(self.path / name, "it is missing") from None
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENXIO):
                is_link = stat.S_ISLNK(self.stat(name).st_mode)
                raise DamagedStoreError(
                    self.path / name, _LINK if is_link else "it is the wrong kind of file"
                ) from None
            error.filename = str(self.path / name)
            raise

    @contextmanager
    def _explaining_full_disk(self, name: str, needed: int) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            space = os.statvfs(self._descriptor)
            message = f"{error.strerror}: {needed:,} bytes needed, {space.f_bavail * space.f_frsize:,} bytes free"
            raise FullDiskError(error.errno, message, str(self.path / name)) from None
