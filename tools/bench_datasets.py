"""Import and export rates beside h5py and zarr alone, and peak memory. Run as `python -m tools.bench_datasets`.

Every measurement is a process of its own, with its files in the page cache. Whatever writes also syncs.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numcodecs
import numpy as np
import zarr

import diskreplay
from diskreplay import Field
from diskreplay.formats import export_dataset, import_dataset

FORMATS = ("minari", "d4rl", "zarr")
COMPRESSED_STEPS = 250_000
CHUNK_BYTES = 2 << 20


class Workload(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    steps: int
    episode_length: int


WORKLOADS = {
    "vectors": Workload((17,), "float32", 1_000_000, 1000),
    "images": Workload((84, 84, 3), "uint8", 8_000, 500),
    "one episode": Workload((84, 84, 3), "uint8", 16_000, 16_000),
}


def make_store(path: Path, workload: Workload) -> None:
    random, block = np.random.default_rng(0), min(500, workload.episode_length)
    fields = {
        "obs": Field(workload.shape, workload.dtype, role="observation"),
        "action": Field((6,), "float32"),
        "reward": Field((), "float32", role="reward"),
    }
    frames = np.zeros((block + 1, *workload.shape), workload.dtype)
    noisy = frames.reshape(block + 1, -1)[:, : 2048 if workload.dtype == "uint8" else None]  # an image is mostly still
    with diskreplay.create(path, fields=fields) as buffer:
        for start in range(0, workload.steps, block):
            frames[0], noisy[1:] = frames[-1], 255 * random.random(noisy[1:].shape, np.float32)
            ends = np.arange(start + 1, start + block + 1) % workload.episode_length == 0
            values = {"action": random.random((block, 6), np.float32), "reward": random.random(block, np.float32)}
            flags = {"terminated": np.zeros(block, bool), "truncated": ends}
            buffer.extend({"obs": frames[:-1], "next_obs": frames[1:], **values, **flags})


def read_alone(dataset: Path, format: str) -> dict[str, Any]:
    if format == "zarr":
        members = zarr.open_group(dataset, mode="r").members(max_depth=None)
        return {name: member[:] for name, member in members if isinstance(member, zarr.Array)}
    with h5py.File(dataset / "data/main_data.hdf5" if format == "minari" else dataset) as file:
        return dict(_arrays_in(file, ""))


def _arrays_in(group: h5py.Group, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, member in group.items():
        if isinstance(member, h5py.Group):
            yield from _arrays_in(member, f"{prefix}{name}/")
        else:
            yield prefix + name, member[()]


def write_alone(path: Path, format: str, arrays: dict[str, Any]) -> None:
    if format == "zarr":
        root, blosc = zarr.create_group(path, zarr_format=2), numcodecs.Blosc("lz4", 5, numcodecs.Blosc.NOSHUFFLE)
        for name, values in arrays.items():
            chunks = min(len(values), CHUNK_BYTES // values[:1].nbytes), *values.shape[1:]
            root.create_array(name, data=values, chunks=chunks, compressors=blosc)
    else:
        with h5py.File(path, "w") as file:
            for name, values in arrays.items():
                file.create_dataset(name, data=values)
    for written in (path, *path.rglob("*")):
        descriptor = os.open(written, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def measure(task: str, format: str, folder: Path) -> dict[str, float]:
    store, dataset, began = folder / "store", folder / "dataset-v0", time.perf_counter()
    if task == "export":
        export_dataset(store, dataset, format=format)  # type: ignore[arg-type]
    elif task == "import":
        import_dataset(dataset, folder / "imported")
    else:
        arrays = read_alone(dataset, format)
        read = time.perf_counter()
        write_alone(folder / "alone", format, arrays)
        return {"read": read - began, "write": time.perf_counter() - read}
    return {"seconds": time.perf_counter() - began, "peak": peak_megabytes()}


def peak_megabytes() -> float:
    """Unlike `getrusage`, this does not count the parent's peak."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def in_new_process(task: str, format: str, folder: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "tools.bench_datasets", "--measure", task, format, str(folder)]
    return dict(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))


def compare(name: str, format: str, folder: Path) -> str:
    exported, alone, imported = (in_new_process(task, format, folder) for task in ("export", "alone", "import"))
    for made in (folder / "dataset-v0", folder / "alone", folder / "imported"):
        shutil.rmtree(made) if made.is_dir() else made.unlink()
    steps, seconds, write = WORKLOADS[name].steps, exported["seconds"], alone["write"]
    cells = [f"{steps / seconds:,.0f}", f"{steps / write:,.0f}", f"{write / seconds:.2f}", f"{exported['peak']:.0f}"]
    return row([name, format, *cells, *import_cells(steps, alone, imported)])


def compare_compressed(folder: Path) -> str:
    """Published D4RL files are gzipped and often lack next observations. An export is neither."""
    export_dataset(folder / "store", folder / "plain", format="d4rl")
    with h5py.File(folder / "plain") as plain, h5py.File(folder / "dataset-v0", "w") as file:
        for name in plain.keys() - {"next_observations"}:
            file.create_dataset(name, data=plain[name][:COMPRESSED_STEPS], compression="gzip")
    alone, imported = (in_new_process(task, "d4rl", folder) for task in ("alone", "import"))
    return row(["vectors", "d4rl, gzip", "", "", "", "", *import_cells(COMPRESSED_STEPS, alone, imported)])


def import_cells(steps: int, alone: dict[str, float], imported: dict[str, float]) -> list[str]:
    seconds, read, both = imported["seconds"], alone["read"], alone["read"] + alone["write"]
    ratios = f"{read / seconds:.2f}", f"{both / seconds:.2f}"
    return [f"{steps / seconds:,.0f}", f"{steps / read:,.0f}", *ratios, f"{imported['peak']:.0f}"]


def row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to put the files, about 2 GB at a time")
    parser.add_argument("--only", choices=WORKLOADS)
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        task, format, place = arguments.measure
        print(json.dumps(measure(task, format, Path(place))))
        return
    print("Rates are steps a second. A ratio is diskreplay's rate over that of h5py or zarr alone.\n")
    headings = ["data", "format", "export", "write alone", "ratio", "peak MB"]
    headings += ["import", "read alone", "ratio", "ratio to read + write", "peak MB"]
    print(row(headings), row(["---"] * len(headings)), sep="\n")
    for name in [arguments.only] if arguments.only else WORKLOADS:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            make_store(Path(folder, "store"), WORKLOADS[name])
            for format in FORMATS:
                print(compare(name, format, Path(folder)), flush=True)
            if name == "vectors":
                print(compare_compressed(Path(folder)), flush=True)


if __name__ == "__main__":
    main()
