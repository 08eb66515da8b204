import copy
import os
import pickle
import signal
import time
from unittest import mock

import numpy as np
import pytest
import ray

import diskreplay
from diskreplay import ArgumentError, NotFoundError, StoreBusyError
from diskreplay.integrations.ray import ShardUnavailableError, links, pacing
from tests.helpers import assert_same_batch
from tests.integrations.ray.steps import step, steps, stored_numbers, until


def names(buffer):
    return [checkpoint.name for checkpoint in buffer.checkpoints()]


def stored_names(path):
    with diskreplay.open(path, readonly=True) as store:
        return [checkpoint.name.partition("@")[0] for checkpoint in store.checkpoints()]


def writers(path):
    with diskreplay.open(path, readonly=True) as store:
        return store.summary().writers


def test_a_checkpoint_covers_every_shard(buffer, tmp_path):
    buffer.extend(steps(np.arange(4)[:, None] + [0, 100, 200]), priority=np.arange(12).reshape(4, 3))
    (tmp_path / "file").write_bytes(b"copied")
    files = {"model": b"weights", "other": tmp_path / "file", "written": lambda file: file.write(b"text")}
    buffer.checkpoint("early", files={"model": b"old"})
    assert buffer.checkpoint("early", files=files).transitions == 12
    drawn = buffer.sample(32)
    buffer.update_priorities(drawn.ids, np.full(32, 500))
    buffer.add_batch(steps([4, 104, 204]))
    buffer.checkpoint("late")
    with copy.copy(buffer) as other:
        other.add(step(9))
        other.flush()
        with pytest.raises(StoreBusyError, match="1 handles on other nodes"):
            buffer.restore("early")
        assert len(buffer) == 16
    restored = buffer.restore("early")
    assert {name: file.read_bytes() for name, file in restored.files.items()} == {
        "model": b"weights",
        "other": b"copied",
        "written": b"text",
    }
    assert_same_batch(buffer.sample(32), drawn)
    assert buffer.priorities(buffer.add(step(4))) == pytest.approx(11)

    assert names(buffer) == stored_names(buffer.paths[2]) == ["empty", "early", "late"]
    assert buffer.restore().name == "late" and len(buffer) == 15
    buffer.restore("empty")
    buffer.delete_checkpoint("late")
    with pytest.raises(NotFoundError, match=r"no checkpoint is named 'late'; there are \['empty', 'early'\]"):
        buffer.restore("late")
    with pytest.raises(ArgumentError, match="no slash"):
        buffer.checkpoint("a/b")
    buffer.checkpoint("empty", keep=1)
    assert names(buffer) == stored_names(buffer.paths[0]) == ["empty"]


def test_a_checkpoint_that_a_shard_did_not_finish_is_not_listed(buffer):
    submit = links.Link.submit

    def failing(link, method, *given):
        return submit(link, method, *(("", {}) if (method, link.index) == ("checkpoint", 2) else given))

    buffer.add(step(0))
    with mock.patch.object(links.Link, "submit", failing), pytest.raises(ArgumentError):
        buffer.checkpoint("empty", keep=1)
    assert stored_names(buffer.paths[0]) == ["empty", "empty"] and names(buffer) == ["empty"]
    assert buffer.restore().transitions == len(buffer) == 0
    buffer.checkpoint("empty")
    assert stored_names(buffer.paths[0]) == ["empty"]


def test_an_actor_that_is_killed_before_it_answers_stores_nothing_twice(buffer, monkeypatch):
    receive, (actor,) = links.Link.receive, writers(buffer.paths[0])
    victims = [actor]

    def killing(link, sent, timeout):
        answer = receive(link, sent, timeout)
        if victims and len(stored_numbers(paths)[0]) > 1:
            os.kill(victims.pop(), signal.SIGKILL)
            until(lambda: actor not in writers(paths[0]))
            raise ray.exceptions.ActorUnavailableError("killed", None)
        return answer

    paths = buffer.paths
    buffer.extend(steps(range(5)))
    buffer.flush()
    monkeypatch.setattr(links.Link, "receive", killing)
    tickets = buffer.extend(steps(range(5, 15)))
    buffer.flush()
    assert not victims and stored_numbers(buffer.paths)[0] == np.arange(15).reshape(3, 5).tolist()
    assert buffer.get(tickets)["obs/number"].tolist() == list(range(5, 15))


def test_a_lost_node_is_named_or_skipped_and_comes_back(cluster, buffer):
    def copy_with(timeout, skip_missing):
        state = buffer.__getstate__()
        state["roster"]["timeout"], state["skip_missing"] = timeout, skip_missing
        with mock.patch.object(type(buffer), "__getstate__", return_value=state):
            return pickle.loads(pickle.dumps(buffer))

    path = buffer.paths[2]
    buffer.extend(steps(np.arange(5)[:, None] + [0, 100, 200]))
    buffer.flush()
    buffer._roster.links[2].call("checkpoint", "on disk", {}).result()
    buffer.extend(steps(range(205, 210)), env=2)
    ids = buffer.sample(20, replace=False).ids
    with copy_with(0.5, False) as waiting, copy_with(100, True) as skipping:
        cluster.kill_node("b")
        until(lambda: not writers(path))
        with diskreplay.open(path) as store:  # as if the node had lost power, and with it all since the flush
            store.restore("on disk")
            store.delete_checkpoint("on disk")
        with pytest.raises(ShardUnavailableError, match=rf"shard 2 \({path} on .*'b'.* within 0.5 s") as caught:
            waiting.get(ids[buffer.locate(ids)[0] == 2])
        assert pickle.loads(pickle.dumps(caught.value)).shard == 2
        assert set(skipping.sample(99).source) == {0, 1} and skipping.missing == (2,) and len(skipping) == 10
        assert skipping.update_priorities(ids, np.ones(20)) == 10
        start = time.monotonic()
        skipping.limit_rate(2)
        skipping.limit_rate(None)
        assert time.monotonic() - start < pacing._PATIENCE_SECONDS, "the limit waited for the shard that is down"

        buffer.extend(steps(range(210, 215)), env=2)
        cluster.start_node("b")
        buffer.flush()
        until(lambda: 2 in skipping.sample(99).source)
        assert skipping.missing == ()
    assert stored_numbers(buffer.paths)[2] == np.arange(200, 215).reshape(3, 5).tolist()
