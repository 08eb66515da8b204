#!/usr/bin/env bash
# Sets up .venv with the pinned development environment, then runs ruff, mypy and the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
. tools/environment.sh
install_into .venv torch  # first, so that nothing else pulls in a newer one
install_into .venv --requirement tools/requirements.txt
.venv/bin/ruff check .
.venv/bin/ruff format --check .
.venv/bin/mypy &  # it reads the stubs, so it need not wait for the compiler
type_check=$!
install_into .venv --no-build-isolation --no-deps --editable .
wait "$type_check"
.venv/bin/python -m pytest --quiet --numprocesses 2 --dist worksteal "$@"
