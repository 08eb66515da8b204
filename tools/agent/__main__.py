"""Train a double DQN. Run the same command again to resume it."""

import argparse
import dataclasses
from pathlib import Path

import gymnasium

import diskreplay
from tools.agent.dqn import ATARI, Settings, is_atari
from tools.agent.training import Run


def parse_arguments() -> tuple[Settings, Path]:
    parser = argparse.ArgumentParser("python -m tools.agent", description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("env", help="a Gymnasium id with discrete actions, such as CartPole-v1 or ALE/Pong-v5")
    parser.add_argument("path", type=Path, help="the folder for the store and its checkpoints")
    for field in dataclasses.fields(Settings)[1:]:
        defaults = f"default {field.default}" + (f"; on Atari {ATARI[field.name]}" if field.name in ATARI else "")
        parser.add_argument(f"--{field.name.replace('_', '-')}", type=type(field.default), metavar="X", help=defaults)
    given = vars(parser.parse_args())
    path = given.pop("path")
    for name, value in given.items():
        least = 0 if isinstance(value, float) or name in ("seed", "actors") else 1
        if not isinstance(value, str) and not value >= least:
            parser.error(f"--{name.replace('_', '-')} must be at least {least}, not {value}")
    settings = Settings(**(ATARI if is_atari(given["env"]) else {}) | given)
    if settings.warmup > settings.capacity:
        parser.error(f"--warmup {settings.warmup} does not fit in --capacity {settings.capacity}")
    return settings, path


def main() -> None:
    try:
        run = Run(*parse_arguments())
    except (diskreplay.DiskReplayError, gymnasium.error.Error, FileExistsError) as error:
        raise SystemExit(str(error)) from None
    with run.buffer:
        run.train()
    raise SystemExit(128 + run.stop_signal if run.stop_signal else 0)


if __name__ == "__main__":
    main()
