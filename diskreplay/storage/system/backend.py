"""The functions of the back end that this process uses. `linux.py` says what each must do."""

from diskreplay.storage.system import USES_LINUX

if USES_LINUX:
    from diskreplay.storage.system.linux import (
        allocate,
        boot,
        find_lock,
        open_file,
        renew_locks,
        set_lock,
        start_writing,
        sync,
        usable_cpus,
    )
else:
    from diskreplay.storage.system.posix import allocate, boot, start_writing, sync, usable_cpus
    from diskreplay.storage.system.posix_locks import find_lock, open_file, renew_locks, set_lock

__all__ = [
    "allocate",
    "boot",
    "find_lock",
    "open_file",
    "renew_locks",
    "set_lock",
    "start_writing",
    "sync",
    "usable_cpus",
]
