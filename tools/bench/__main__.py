"""Runs benchmarks in a temporary folder, which is removed afterwards."""

import argparse
import shutil
import tempfile
from pathlib import Path

from tools.bench import cold, data, datasets, large, scaling, speed, writers

# Each with the gigabytes of free disk that it needs.
BENCHMARKS = {
    "atari": (speed.atari, 8),
    "small": (speed.small, 1),
    "writers": (writers.run, 3),
    "stall": (writers.stall, 3),
    "cold": (cold.batches, 16),
    "loader": (cold.loader, 5),
    "envs": (cold.environments, 9),
    "soak": (large.soak, large.SOAK_BYTES * 1.15 / 1e9),
    "huge": (large.fifty_million, 24),
    "scaling": (scaling.run, 18),
    "datasets": (datasets.run, 4),
}
DEFAULT = ["atari", "small", "writers"]


def main() -> None:
    listing = "\n".join(f"  {name:9}{(run.__doc__ or '').splitlines()[0]}" for name, (run, _) in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        "python -m tools.bench", epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "names", nargs="*", default=DEFAULT, help=f"the benchmarks to run (default: {' '.join(DEFAULT)})"
    )
    parser.add_argument("--folder", type=Path, default=Path(), help="a folder on the disk to measure (default: here)")
    options = parser.parse_args()
    for name in options.names:
        if name not in BENCHMARKS:
            parser.error(f"no benchmark is named {name!r}")
        if shutil.disk_usage(options.folder).free < BENCHMARKS[name][1] * 1e9:
            parser.error(f"{name} needs {BENCHMARKS[name][1]:.0f} GB of free disk")
    with tempfile.TemporaryDirectory(prefix="bench-", dir=options.folder.resolve()) as scratch:
        play_file = Path(scratch, "play.npz")
        if set(options.names) - {"small", "scaling", "datasets"}:
            data.record_play(play_file)
        for name in options.names:
            print(f"{name}: {BENCHMARKS[name][0].__doc__}\n", flush=True)
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                BENCHMARKS[name][0](Path(folder), play_file)


if __name__ == "__main__":
    main()
