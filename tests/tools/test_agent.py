"""The reference agent, run and killed as real processes."""

import importlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import diskreplay
from tests.helpers import assert_same

# Short, but with episode ends, eviction, greedy actions and changes of the target network.
ATARI = "--steps 500 --capacity 300 --warmup 40 --explore-steps 200 --batch-size 4 --updates-per-target 10"


@pytest.fixture
def start():
    started = []

    def start(env, path, options):
        command = [sys.executable, "-m", "tools.agent", env, str(path), *options.split()]
        root = Path(__file__).parents[2]
        started.append(subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def read_until(process, pattern):
    for line in process.stdout:
        if match := re.match(pattern, line):
            return int(match[1])
    pytest.fail(f"the agent ended without printing {pattern}")


def wait_until(process, condition):
    while not condition():
        assert process.poll() is None
        time.sleep(0.005)


def latest(path):
    with diskreplay.open(path, readonly=True) as buffer:
        checkpoint = buffer.checkpoints()[-1]
    return checkpoint.ids.stop, torch.load(checkpoint.files["agent.pt"])["learner"]


@pytest.mark.long
def test_an_atari_run_that_is_killed_ends_with_the_same_weights(start, tmp_path):
    importlib.import_module("ale_py")  # which fails plainly where it is missing
    straight, stopped = tmp_path / "straight", tmp_path / "stopped"
    reference = start("ALE/Breakout-v5", straight, ATARI)

    killed = start("ALE/Breakout-v5", stopped, f"{ATARI} --checkpoint-seconds 0.2")
    read_until(killed, r"step (100),")
    with diskreplay.open(stopped, readonly=True) as buffer:
        wait_until(killed, lambda: 60 < buffer.checkpoints()[-1].ids.stop < buffer.ids.stop - 4)
    killed.kill()
    assert killed.wait() == -signal.SIGKILL

    terminated = start("ALE/Breakout-v5", stopped, ATARI)
    assert read_until(terminated, r"resumed at step (\d+)") > 60
    read_until(terminated, r"step (3\d\d),")
    terminated.terminate()
    saved = read_until(terminated, r"saved step (\d+)")
    assert terminated.wait() == 128 + signal.SIGTERM and 300 <= saved < 500

    last = start("ALE/Breakout-v5", stopped, ATARI)
    assert read_until(last, r"resumed at step (\d+)") == saved
    assert last.wait() == reference.wait() == 0

    (steps, expected), (_, actual) = latest(straight), latest(stopped)
    assert steps == 500 and actual["updates"] == expected["updates"] > 100
    for network in ("online", "target"):
        assert_same(*({name: w.numpy() for name, w in state[network].items()} for state in (actual, expected)))
    with diskreplay.open(straight) as first, diskreplay.open(stopped) as second:
        assert first.summary().terminated > 0
        assert_same(second.get(second.ids), first.get(first.ids))
        assert_same(second.priorities(second.ids), first.priorities(first.ids))


@pytest.mark.long
def test_training_outlives_an_actor_and_actors_do_not_outlive_the_learner(start, path):
    learner = start("CartPole-v1", path, "--actors 2 --steps 100000000 --warmup 100 --checkpoint-seconds 0.5")
    victim, survivor = (read_until(learner, rf"actor {index} is process (\d+)") for index in range(2))
    with diskreplay.open(path, readonly=True) as buffer:

        def writers():
            return set(buffer.summary().writers)

        wait_until(learner, lambda: {victim, survivor} <= writers() and buffer.summary().sampled > 0)
        os.kill(victim, signal.SIGKILL)
        replacement = read_until(learner, r"actor 0 is process (\d+)")
        before = buffer.summary()
        wait_until(learner, lambda: writers() == {learner.pid, survivor, replacement})
        wait_until(learner, lambda: buffer.checkpoints()[-1].ids.stop > before.transitions + 200)
        assert buffer.summary().sampled > before.sampled

        learner.kill()
        learner.communicate()  # the actors hold its output open
        assert writers() == set()
    assert latest(path)[1]["updates"] > 0 and diskreplay.verify(path) == []
