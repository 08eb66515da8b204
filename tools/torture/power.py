"""Simulated power losses at random moments of random lives. Each life resumes from a loss in the one before."""

from __future__ import annotations

import random
import shutil
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

from tools.torture import patches
from tools.torture.disk import Disk, Image, write_image
from tools.torture.life import Life
from tools.torture.model import Allowed, check_store

_CALLS_PER_LIFE = 25
_LOSSES_PER_LIFE = 10
_LIVES_PER_STORE = 3
_WEIGHTS = {
    "add": 8,
    "add_batch": 8,
    "extend": 8,
    "update_priorities": 6,
    "sample": 2,
    "flush": 2,
    "checkpoint": 2,
    "restore": 1.5,
    "delete_checkpoint": 0.5,
    "clear": 0.5,
    "close": 1,
    "die": 1,
}

Loss = tuple[str, Image, Allowed]  # with the call that it struck


def run(folder: Path, losses: int, seed: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    chance, root = random.Random(seed), folder / "power"
    with patches.small_store():
        for number, done in enumerate(range(0, losses, _LOSSES_PER_LIFE)):
            if number % _LIVES_PER_STORE == 0:
                life, resumed = Life(root / "store", chance.getrandbits(32)), None
            write_image(root, resumed[1] if resumed else {})
            found = _live(life, chance, resumed[2] if resumed else None)
            for call, image, allowed in chance.sample(found, min(_LOSSES_PER_LIFE, losses - done, len(found))):
                shutil.rmtree(root)
                write_image(root, image)
                check_store(life.path, allowed)
                counts["power losses"] += 1
                counts[f"  in {call}"] += 1
            shutil.rmtree(root)
            resumed = chance.choice(found)
    return counts


def _live(life: Life, chance: random.Random, resumed: Allowed | None) -> list[Loss]:
    """What a power loss could have left: just before each sync, rename and removal, and after each call."""
    found: list[Loss] = []
    call = "open"

    def lose_power(name: str = "", given: tuple[Any, ...] = ()) -> None:
        disk.look()
        found.append((call, disk.after_power_loss(chance), resumed or life.allowed(power_lost=True)))
        if name == "fsync":
            disk.sync(given[0])

    with closing(Disk(life.path.parent)) as disk, patches.listening(("fsync", "rename", "unlink"), lose_power):
        try:
            life.open()
            if resumed is not None:
                life.settle(resumed)
                resumed = None
            for call in chance.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=_CALLS_PER_LIFE):
                getattr(life, call)()
                lose_power()
                if call in ("close", "die"):
                    call = "open"
                    life.open()
        finally:
            if hasattr(life, "buffer"):
                life.die()
    return found
