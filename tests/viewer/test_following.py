"""The list follows a store that changes under it."""

import gc
import random
import shutil
import time
from pathlib import Path

import pytest

import diskreplay
from diskreplay.viewer import catalogue, lease, listing, routes
from tests.helpers import SCALARS, run_of, step


def as_listed(buffer, discarded):
    return [
        (one.first_id, one.last_id, len(one), one.returns["reward"], one.end, len(one.labels))
        for one in buffer.episodes(discarded=discarded)
    ]


def as_shown(page, discarded):
    rows = page.get("episodes", discarded="1" * discarded)["episodes"]
    return [
        (*(one[key] for key in ("first_id", "last_id", "length", "return", "end")), len(one["labels"])) for one in rows
    ]


@pytest.mark.parametrize("seed", range(2))
def test_the_list_agrees_with_the_store_whatever_happens(path, open_page, monkeypatch, seed):
    monkeypatch.setattr(routes, "SECONDS_A_REQUEST", 0)  # one small step at each request
    monkeypatch.setattr(catalogue, "_FEWEST_IDS_A_STEP", 7)
    monkeypatch.setattr(catalogue, "_MOST_IDS_A_STEP", 7)
    monkeypatch.setattr(listing, "ROWS_A_PAGE", 100)
    choose = random.Random(seed)
    with diskreplay.create(path, capacity=60, fields=SCALARS) as job:
        page = open_page(path)

        def add():
            for _ in range(choose.randint(1, 40)):
                job.add(step(0, 0, choose.randint(0, 5), terminated=choose.random() < 0.15), env=choose.randrange(3))

        def change(action):
            return lambda: job.ids and action(choose.choice(job.ids))

        add()
        job.checkpoint("a")
        actions = [
            *[add] * 6,
            change(lambda id_: job.label(id_, seen=id_)),
            change(job.discard),
            change(job.undiscard),
            change(lambda id_: job.update([id_], {"reward": [100.0]})),
            lambda: (job.restore("a"), add(), add()),
            change(lambda id_: [job.label(id_, seen=count) for count in range(200)]),
            job.clear,
        ]
        for turn in range(60):
            choose.choice(actions)()
            page.get("status")
            if turn % 3 == 0:
                page.status()
                with diskreplay.open(path, readonly=True) as reader:
                    assert [as_shown(page, one) for one in (False, True)] == [
                        as_listed(reader, one) for one in (False, True)
                    ]
                assert page.raw("charts").status_code == 200


def test_a_job_that_changes_everything_all_the_time_is_still_followed(path, open_page, monkeypatch):
    monkeypatch.setattr(routes, "SECONDS_A_REQUEST", 0)
    monkeypatch.setattr(catalogue, "_FEWEST_IDS_A_STEP", 10)
    monkeypatch.setattr(catalogue, "_MOST_IDS_A_STEP", 10)
    with diskreplay.create(path, fields=SCALARS) as job:
        for _ in range(40):
            job.add(step(0, terminated=True))
        page = open_page(path, edit=True)
        assert len(page.listed()) == 40
        for _ in range(4):
            for _ in range(200):
                job.update(job.ids, {"reward": [7.0] * 40})
            page.get("status")
            assert page.get("episodes")["count"] == 40
        assert page.get("episodes", **{"min-return": 7})["count"] == 40
        assert page.post("edit", {"generation": 1, "ids": [3], "discarded": True}).json["changed"] == 1


def test_one_edit_after_another_needs_no_new_listing(path, open_page, monkeypatch):
    monkeypatch.setattr(routes, "SECONDS_A_REQUEST", 0)
    monkeypatch.setattr(catalogue, "_FEWEST_IDS_A_STEP", 2)
    monkeypatch.setattr(catalogue, "_MOST_IDS_A_STEP", 2)
    with diskreplay.create(path, fields=SCALARS) as job:
        for _ in range(20):
            job.add(step(0, terminated=True))
    page = open_page(path, edit=True)
    generation = page.status()["generation"]
    for id_ in (15, 16):
        assert page.post("edit", {"generation": generation, "ids": [id_], "labels": "a=1"}).json["changed"] == 1
        assert page.get("status")["indexed"] == 1
    with diskreplay.open(path) as other:
        other.label(17, a=1)
    assert (page.listed(where="a=1"), page.status()["generation"]) == ([15, 16, 17], generation)


def test_a_run_that_is_deleted_and_started_again(path, open_page):
    with diskreplay.create(path) as job:
        job.extend(run_of(0, 3))
    page = open_page(path)
    generation = page.status()["generation"]
    shutil.rmtree(path)
    assert "no store" in page.raw("status").text
    with diskreplay.create(path) as job:
        job.extend(run_of(0, 2, end="terminated"))
        job.extend(run_of(5, 4))
    assert page.listed() == [0, 2] and page.status()["generation"] > generation


def test_an_open_episode_is_cut_when_its_writer_leaves(path, open_page):
    with diskreplay.create(path) as job:
        page = open_page(path)
        assert (page.listed(), page.get("contents")["fields"], page.get("charts")["periods"]) == ([], [], [])
        job.extend(run_of(0, 3))
        assert page.listed(end="open") == [0]
    assert (page.listed(end="open"), page.listed(end="cut")) == ([], [0])


def test_an_idle_viewer_holds_nothing(path, open_page, monkeypatch):
    def mapped():
        return [line for line in Path("/proc/self/maps").read_text().splitlines() if f"{path}/" in line]

    monkeypatch.setattr(lease, "IDLE_SECONDS", 0.05)
    with diskreplay.create(path, fields=SCALARS) as job:
        job.extend(run_of(0, 10))
    gc.collect()  # a closed writer's control file stays mapped until then
    page = open_page(path)
    with page.lease.borrowed():
        assert page.listed() == [0] and mapped()
    while mapped():
        time.sleep(0.01)
    assert page.listed() == [0]


def test_an_open_page_does_not_keep_chunks_from_eviction(path, open_page, tiny_chunks):
    with diskreplay.create(path, capacity=10, fields=SCALARS) as job:
        job.extend(run_of(0, 10))
        job.flush()
        page, old = open_page(path), sorted((path / "chunks").iterdir())[0]
        assert page.steps(0, 0, 8) and page.get("statistics", field="reward")["read"] == 10
        job.extend(run_of(10, 200))
        job.flush()
        assert not old.exists()
        assert page.raw("episode", id=0).status_code == 404
