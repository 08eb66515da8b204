"""Fuzzes the code that reads a store's files. Needs atheris; the arguments are libFuzzer's.

python -m tools.fuzz -max_total_time=300    # a failing input is saved as crash-* or timeout-*
python -m tools.fuzz crash-1234             # runs that input again
"""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["diskreplay"]):
    from tools.fuzz import specimens, trial


def fuzz(folder: Path) -> None:
    stores = specimens.build(folder)
    trial.limit_this_process()
    defaults = ["-max_total_time=300", "-timeout=60", "-max_len=64", "-len_control=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], *defaults, *sys.argv[1:]], lambda data: trial.run(folder, stores, data))
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:  # libFuzzer ends its process without cleaning up
        fuzzer = multiprocessing.get_context("fork").Process(target=fuzz, args=[Path(scratch)])
        fuzzer.start()
        fuzzer.join()
    sys.exit(fuzzer.exitcode)
