# Sourced by test.sh and demo.sh: makes a virtual environment, and builds the checkout into it.
# Usage: . tools/environment.sh; install_into FOLDER PIP_ARGUMENTS...

# Python compiles the few modules that are imported, once. Having pip compile all of them takes minutes.
unset PYTHONDONTWRITEBYTECODE

install_into() {
    local folder=$1
    shift
    [ -x "$folder/bin/python" ] || "${PYTHON:-python3}" -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet --no-compile --constraint tools/requirements.txt "$@"
}
