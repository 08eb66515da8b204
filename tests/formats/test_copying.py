import numpy as np
import pytest

import diskreplay
from diskreplay import ArgumentError, Field, FieldError, NotEnoughDataError, NotFoundError
from diskreplay.formats import EpisodeFilter, copy_stores
from tests.formats.builders import WITH_ACTION, add_run, contents, labels_of, names_in, noted, setting, store_of, story
from tests.formats.test_exporting import ANYTHING, random_store
from tests.helpers import assert_same, folder_bytes


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copy"


def test_values_settings_and_metadata_are_kept(path, copy, any_blocks):
    random_store(path, ANYTHING, capacity=50, alpha=0.5, epsilon=0.25, metadata={"game": "pong"})
    report = copy_stores([path], copy)
    assert (report.transitions, report.episodes, report.evicted, report.notes) == (8, 3, 0, ())
    assert_same(contents(copy), contents(path))
    for name in ("fields", "capacity", "alpha", "epsilon", "metadata"):
        assert setting(copy, name) == setting(path, name)


def test_a_cut_stays_a_cut_even_where_the_next_episode_would_continue_it(path, copy, any_blocks):
    store_of(path, (0, 2), (2, 1), (3, 1, "truncated"), (4, 1))
    copy_stores([path, path], copy)
    assert story(copy) == 2 * ["0>1 1>2 cut", "2>3 cut", "3>4 truncated", "4>5 cut"]


@pytest.mark.parametrize(("old", "new"), [(0.6, "keep"), (0.6, 1.0), (0.0, 0.5)])
def test_priorities_follow_their_transitions(path, copy, old, new):
    with diskreplay.create(path, fields=WITH_ACTION, capacity=10, alpha=old) as buffer:
        for tick in range(3):
            add_run(buffer, 1 + tick, 1, env=0)
            add_run(buffer, 11 + tick, 1, env=1)
        buffer.update_priorities(buffer.ids, buffer.get(buffer.ids)["obs"])
        copy_stores([buffer], copy, alpha=new)
    with diskreplay.open(copy) as buffer:
        np.testing.assert_allclose(buffer.priorities(buffer.ids), [1, 2, 3, 11, 12, 13], rtol=1e-9)


def test_merging_adds_the_capacities(tmp_path, copy):
    first = store_of(tmp_path / "a", (0, 2), capacity=2, metadata={"run": 1})
    second = store_of(tmp_path / "b", (10, 3), capacity=3, metadata={"run": 2, "seed": 7})
    empty = tmp_path / "c"
    diskreplay.create(empty, capacity=1).close()
    calls = []
    report = copy_stores([empty, first, second], copy, progress=lambda *counts: calls.append(counts))
    assert (report.transitions, setting(copy, "capacity"), calls[-1]) == (5, 6, (5, 5))
    assert setting(copy, "metadata") == {"run": 1, "seed": 7}
    assert "['run']" in report.notes[0]


def test_resize_codec_and_fields(path, copy):
    store_of(path, (0, 3, "terminated"), (10, 2))
    report = copy_stores([path], copy, capacity=3, alpha=0.5, codec="zstd", drop_fields=["action"])
    assert (report.evicted, report.fields) == (2, ("obs", "reward"))
    assert story(copy) == ["2>3 terminated", "10>11 11>12 cut"]
    assert (setting(copy, "fields")["obs"].codec, setting(copy, "alpha")) == ("zstd", 0.5)
    copy_stores([copy], plain := copy.with_name("plain"), capacity=None, alpha=None, codec=None)
    assert (setting(plain, "fields")["obs"].codec, setting(plain, "capacity")) == (None, None)


def test_episodes_stay_apart_without_their_observations(path, copy):
    copy_stores([store_of(path, (0, 2), (10, 3))], copy, fields=["action"])
    assert [episode["action"].tolist() for episode in contents(copy)] == [[0, -1], [-10, -11, -12]]


def test_copy_without_episode_14_from_a_store_of_13(path, copy, tmp_path):
    store_of(path, *[(10 * number, 2, "terminated") for number in range(13)])
    before = folder_bytes(tmp_path)
    with pytest.raises(NotFoundError, match="no episode 14"):
        copy_stores([path], copy, episodes=EpisodeFilter(exclude=[14]))
    assert (folder_bytes(tmp_path), names_in(tmp_path)) == (before, ["store"])
    assert copy_stores([path], copy, episodes=EpisodeFilter(exclude=[12])).episodes == 12


def test_refusals_change_nothing(path, copy, tmp_path):
    store_of(path, (0, 2), capacity=5, alpha=0.5)
    plain = store_of(tmp_path / "plain", (0, 2))
    other = random_store(tmp_path / "other", WITH_ACTION | {"action": Field((2,), "int64")})
    before = folder_bytes(tmp_path)
    for error, message, sources, destination, options in [
        (FieldError, "'action'.*--fields", [plain, other], copy, {}),
        (ArgumentError, "--alpha", [path, plain], copy, {}),
        (ArgumentError, "--capacity", [path], copy, {"capacity": None}),
        (ArgumentError, "--codec", [path], copy, {"codec": "gzip"}),
        (ArgumentError, "a list", path, copy, {}),
        (ArgumentError, "lie in the source", [path], path / "inside", {}),
        (FieldError, "no field is left", [path], copy, {"drop_fields": WITH_ACTION}),
        (FileExistsError, "exists already", [path], plain, {}),
        (FileNotFoundError, "typo", [tmp_path / "typo"], copy, {}),
    ]:
        with pytest.raises(error, match=message):
            copy_stores(sources, destination, **options)
    assert (folder_bytes(tmp_path), names_in(tmp_path)) == (before, ["other", "plain", "store"])


def test_a_smaller_capacity_keeps_the_newest_steps_of_every_environment(path, copy, any_blocks):
    with diskreplay.create(path, fields=WITH_ACTION) as buffer:
        for tick in range(20):
            for env in range(4):
                add_run(
                    buffer, 100 * env + tick, 1, "terminated" if tick == 19 or (env, tick) == (3, 16) else None, env=env
                )
        buffer.label(1, side="left")
    report = copy_stores([path], copy, capacity=20)
    runs = [range(15, 20), range(115, 120), range(215, 220), range(315, 317), range(317, 320)]
    assert [episode["obs"].tolist() for episode in contents(copy)] == [list(run) for run in runs]
    assert (report.transitions, report.evicted, labels_of(copy)[:2]) == (20, 60, [{}, {"side": "left"}])
    with diskreplay.open(copy) as buffer:
        assert [episode.start_evicted for episode in buffer.episodes()] == [True] * 4 + [False]


def test_a_smaller_capacity_counts_only_what_is_chosen(tmp_path, copy):
    stores = [store_of(tmp_path / name, (0, 3000), (5000, 1), (7000, 3)) for name in "abc"]
    copy_stores(stores, copy, capacity=3010, episodes=EpisodeFilter(min_length=2))
    assert [(len(one["obs"]), one["obs"][0]) for one in contents(copy)] == [(4, 2996), (3, 7000), (3000, 0), (3, 7000)]


def test_what_stays_behind_is_reported(path, copy):
    with diskreplay.open(store_of(path, (0, 2), (10, 2))) as buffer:
        buffer.checkpoint("early")
        buffer.discard([0])
    report = copy_stores([path], copy)
    assert (story(copy), len(setting(copy, "ids")), report.evicted) == (["10>11 11>12 cut"], 2, 0)
    assert noted(report, "Checkpoints that stay behind.*: 1.") and noted(report, "Discarded.*: 1.")


def test_a_copy_that_selects_nothing(path, copy):
    with pytest.raises(NotEnoughDataError, match="no episode was chosen"):
        copy_stores([store_of(path, (0, 2))], copy, episodes=EpisodeFilter(min_length=3))
    assert not copy.exists()


def test_a_merge_keeps_labels_and_names_each_source(tmp_path, copy):
    first, second = store_of(tmp_path / "a", (0, 2), (5, 1)), store_of(tmp_path / "b", (10, 2))
    with diskreplay.open(first) as buffer:
        buffer.label(0, success=True)
        buffer.label(2, source="robot")
    copy_stores([first, second], copy)
    assert labels_of(copy) == [{"source": str(first), "success": True}, {"source": "robot"}, {"source": str(second)}]


def test_appending(path, copy, tmp_path):
    store_of(path, (2, 3, "terminated"), metadata={"game": "new", "seed": 1})
    store_of(copy, (0, 2), capacity=4, alpha=0.5, metadata={"game": "old"})
    with pytest.raises(FileExistsError, match="--append"):
        copy_stores([path], copy)
    report = copy_stores([path], copy, append=True)
    assert (story(copy), report.transitions, report.evicted) == (["1>2 cut", "2>3 3>4 4>5 terminated"], 4, 1)
    assert (labels_of(copy), setting(copy, "metadata")) == ([{}, {"source": str(path)}], {"game": "old", "seed": 1})
    assert copy_stores([path], tmp_path / "new", append=True).transitions == 3
    diskreplay.create(tmp_path / "blank").close()
    assert copy_stores([path], tmp_path / "blank", append=True).transitions == 3


def test_an_append_that_is_refused_adds_nothing(path, copy, any_blocks):
    store_of(path, (0, 200))
    copy_stores([store_of(copy.with_name("small"), (0, 2))], copy, cast={"action": "int8"})
    for message, options in [
        ("'action' is", {}),
        ("int8 cannot", {"cast": {"action": "int8"}}),
        ("--capacity", {"capacity": 9}),
    ]:
        with pytest.raises((ArgumentError, FieldError), match=message):
            copy_stores([path], copy, append=True, **options)
    assert len(setting(copy, "ids")) == 2


def test_an_append_that_is_stopped_says_what_it_added(path, copy):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), pytest.warns(match="keeps the 3 transitions"):
        copy_stores([store_of(path, (0, 3))], store_of(copy), append=True, progress=interrupt)
    assert len(setting(copy, "ids")) == 3


def test_an_added_field_keeps_its_default(path, copy, tmp_path):
    latent = Field((100,), "float32")
    with diskreplay.open(store_of(path, (0, 2, "terminated"))) as buffer:
        buffer.add_field("latent", latent, default=7)
        buffer.update([1], {"latent": np.ones((1, 100))})
    plain = store_of(tmp_path / "plain", (10, 1, "terminated"))
    copy_stores([plain, path], copy, codec="lz4")
    copy_stores([plain], copy, append=True)
    with diskreplay.open(copy) as buffer:
        buffer.add_field("latent", latent, default=7, exist_ok=True)
        add_run(buffer, 20, 1)
        assert buffer.get(buffer.ids)["latent"][:, 0].tolist() == [7, 7, 1, 7, 7]
    assert setting(copy, "defaults")["latent"].shape == (100,)
    copy_stores([plain, path], tmp_path / "cast", cast={"latent": "float16"})
    assert_same(setting(tmp_path / "cast", "defaults"), {"latent": np.full(100, 7, np.float16)})
    report = copy_stores([path], tmp_path / "grouped", rename={"latent": "model/latent"})
    assert setting(tmp_path / "grouped", "defaults") == {} and noted(report, "'latent' has no default in the copy")


def test_a_label_that_was_removed_stays_removed(path, copy):
    with diskreplay.open(store_of(path, (0, 2, "terminated"), metadata={"episode_attributes": {"seed": [5]}})) as old:
        assert old.episode(0).labels == {"seed": 5}
        old.label(0, seed=None)
    copy_stores([path], copy)
    assert labels_of(copy) == [{}]


@pytest.mark.parametrize(("shape", "stack_axis"), [((16, 24, 3), None), ((3, 16, 24), None), ((2, 16, 24), 0)])
def test_jpeg_files_pass_through(path, copy, shape, stack_axis, any_blocks):
    frames = np.random.default_rng(0).integers(256, size=(5, *shape), dtype=np.uint8)
    fields = {"obs": Field(shape, "uint8", role="observation", stack_axis=stack_axis, codec="jpeg", quality=40)}
    with diskreplay.create(path, fields=fields) as buffer:
        buffer.extend({"obs": frames[:-1], "next_obs": frames[1:], "terminated": [0, 0, 0, 1], "truncated": [0] * 4})
        files = buffer.get(buffer.ids, decode=False)
    copy_stores([path], copy, quality=95)
    with diskreplay.open(copy) as buffer:
        again = buffer.get(buffer.ids, decode=False)
        assert [list(again[key]) for key in ("obs", "next_obs")] == [list(files[key]) for key in ("obs", "next_obs")]
        assert (buffer.summary().episodes, buffer.fields["obs"].quality) == (1, 95)
    copy_stores([path], path.with_name("exact"), codec="lz4")
    assert_same(contents(path.with_name("exact")), contents(path))
