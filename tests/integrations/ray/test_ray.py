"""Ray starts only where it can reach no network, so the tests that need it run in a pytest of their own, in there."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tools import local_cluster

MANUAL = Path(__file__).with_name("cluster_manual.py")
ON_CLUSTER = sorted({*Path(__file__).parent.glob("cluster_*.py")} - {MANUAL})


@pytest.fixture
def isolated():
    importlib.import_module("ray")  # which starts nothing, and fails plainly where it is missing
    if reason := local_cluster.why_not_isolated():
        pytest.skip(reason)
    return lambda *arguments: local_cluster.run_isolated(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


@pytest.mark.parametrize("files", [ON_CLUSTER, pytest.param([MANUAL], marks=pytest.mark.long)], ids=["calls", "manual"])
def test_on_a_cluster(isolated, tmp_path, files):
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}"]
    result = isolated("-m", "pytest", *options, *map(str, files))
    assert result.returncode == 0, result.stdout
    assert re.search(r"\d+ passed", result.stdout) and not re.search(r"\d+ skipped", result.stdout), result.stdout


def test_the_namespace_has_only_loopback(isolated):
    result = isolated("-c", "import socket; socket.create_server(('127.0.0.1', 0)); print(socket.if_nameindex())")
    assert result.stdout == "[(1, 'lo')]\n"


def test_no_cluster_starts_without_the_settings(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # so that even a broken check could start nothing
    monkeypatch.delenv("RAY_USAGE_STATS_ENABLED", raising=False)
    with pytest.raises(RuntimeError, match=r"Ray may not start here: .*RAY_USAGE_STATS_ENABLED is not '0'"):
        local_cluster.LocalCluster()


def test_the_library_joins_no_cluster_by_itself(isolated, tmp_path):
    code = "from diskreplay.integrations.ray import ShardedBuffer; ShardedBuffer([{!r}])"
    assert "call ray.init() first" in isolated("-c", code.format(str(tmp_path / "shard"))).stdout
    assert not (tmp_path / "shard").exists()
