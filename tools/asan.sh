#!/usr/bin/env bash
# Builds a copy of the checkout with AddressSanitizer, and runs the core tests against it. Arguments replace the tests.
# Needs gcc, and the .venv that tools/test.sh makes. Set ASAN_FOLDER to keep the build for the next run.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-$PWD/.venv/bin/python}
copy=${ASAN_FOLDER:-$(mktemp -d)}
[ -n "${ASAN_FOLDER:-}" ] || trap 'rm -rf "$copy"' EXIT
mkdir -p "$copy"
git ls-files -z --cached --others --exclude-standard |
    tar --create --null --ignore-failed-read --files-from - | tar --extract --directory "$copy"
cd "$copy"

# -O1 builds sooner, and -g1 gives reports their line numbers.
CC=gcc CFLAGS="-O1 -g1 -fsanitize=address -fno-omit-frame-pointer" LDFLAGS=-fsanitize=address \
    "$python" -c "import setuptools; setuptools.setup()" --quiet build_ext --inplace

[ $# -gt 0 ] ||
    set -- tests/test_state_machine.py tests/{storage,sampling,priorities,session} \
        tests/handle/test_{changing,episode_calls}.py
# Python's own allocator would hide overruns of small objects, and the interpreter frees little when it exits.
export PYTHONPATH=$copy PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
# The sanitizer holds on to freed memory, so the test of resident memory is left out.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
    "$python" -m pytest --quiet --capture=sys -k "not leaves_little_memory_behind" "$@"
