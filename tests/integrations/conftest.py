from contextlib import ExitStack

import pytest

import diskreplay


@pytest.fixture
def create(path):
    """Makes a store with these fields, and closes it after the test."""
    with ExitStack() as stack:
        yield lambda fields, **settings: stack.enter_context(diskreplay.create(path, fields=fields, **settings))
