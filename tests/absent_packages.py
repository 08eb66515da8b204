"""A plugin for the stacks of tools/stacks.py, which lack some packages: a test that needs one of those is skipped.

It is not loaded otherwise, so that a missing package cannot hide a test in the development environment.
"""

import importlib.util
import re
from importlib import metadata

import pytest

# NumPy 1.26.0 lacks numpy._core, and so cannot load the arrays that NumPy 2 pickled.
OPTIONAL = (
    "accelerate ale_py av cpprb cv2 flask gymnasium jax lightning minari minatar ml_dtypes mpe2 pandas pettingzoo "
    "numpy._core playwright pyarrow ray scipy stable_baselines3 tensordict torch torchrl zarr"
)
ABSENT = {name for name in OPTIONAL.split() if importlib.util.find_spec(name) is None}
NAMED_AS_MISSING = re.compile(r"(?:No module named \W*|ModuleNotFoundError: \S+ needs )(numpy\._core|\w+)")


def _skip_if_absent(report):
    if report.failed and (missing := ABSENT & set(NAMED_AS_MISSING.findall(report.longreprtext))):
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, f"this stack has no {min(missing)}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skip_if_absent((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skip_if_absent((yield))


def pytest_ignore_collect(collection_path):
    """These use the wrappers of Gymnasium 1. test_releases.py and test_batched.py serve every release."""
    if collection_path.name in ("test_gymnasium.py", "test_vector.py") and "gymnasium" not in ABSENT:
        return metadata.version("gymnasium").startswith("0.") or None
    return None


def pytest_configure(config):
    # An old Matplotlib warns of a new pyparsing. Only pytest shows that.
    config.addinivalue_line("filterwarnings", r"ignore:'\w+' .*deprecated:DeprecationWarning")
