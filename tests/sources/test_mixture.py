import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import chi2_contingency, chisquare

import diskreplay
from diskreplay import ArgumentError, Batch, Field, FieldError, Mixture, NotEnoughDataError, NotFoundError, Source
from tests.helpers import SCALARS, assert_close, assert_same, assert_same_batch, run_of
from tests.pickling import assert_stable

# For each store, its episodes: the first observation, the length and the end.
EPISODES = [
    [(0, 3, "terminated"), (10, 9, None)],
    [(100, 6, "truncated"), (110, 2, "terminated"), (120, 1, None)],
    [],
    [(300, 4, "terminated")],
]


@pytest.fixture
def make(tmp_path):
    """Builds stores, and closes them afterwards."""
    made = []

    def make(episodes, fields=SCALARS, more=lambda obs: {}, **settings):
        buffer = diskreplay.create(tmp_path / str(len(made)), fields=fields, seed=len(made), **settings)
        made.append(buffer)
        for env, (start, length, end) in enumerate(episodes):
            steps = run_of(start, length, np.arange(length) + 1, end)
            priority = None if buffer.alpha is None else priority_of(steps["obs"])
            buffer.extend(steps | more(steps["obs"]), env=env, priority=priority)
        return buffer

    yield make
    for buffer in made:
        buffer.close()


def priority_of(obs):
    return np.where(obs == 11, 0, (obs % 7 + 1) * (1 + obs // 100) / 3)


def four_and_one(make, **settings):
    return [make(episodes, **settings) for episodes in EPISODES], make([*itertools.chain(*EPISODES)], **settings)


def assert_same_frequencies(first, second):
    counts = Counter(first), Counter(second)
    assert counts[0].keys() == counts[1].keys()
    assert chi2_contingency([[side[key] for key in counts[0]] for side in counts]).pvalue > 1e-3


class Counting:
    """A source with the protocol's five members and no more. It understands no option."""

    fields = SCALARS

    def __len__(self):
        return 12

    def sample(self, n):
        return Batch(run_of(1000, n), ids=np.arange(n))

    def sample_sequences(self, n, length):
        return self.sample(n * length)[np.arange(n * length).reshape(n, length)]

    def update_priorities(self, ids, priorities):
        self.updated = ids.tolist(), priorities.tolist()
        return len(ids)


class TestShares:
    def test_halves_alternate_as_in_rlpd(self, make):
        stores = [make(episodes) for episodes in EPISODES[:2]]
        mixed = Mixture(stores, shares=[0.5, 0.5])
        batch = mixed.sample(64, n_step=3)
        assert batch.source.tolist() == [0, 1] * 32 and batch.ids.dtype == np.int64
        assert batch.probabilities.tolist() == [0.5 / 12, 0.5 / 9] * 32
        for index, store in enumerate(stores):
            part, (sources, ids) = batch[index::2], mixed.locate(batch.ids[index::2])
            stored = store.get(ids, n_step=3)
            stored.ids, stored.source, stored.probabilities = part.ids, sources, part.probabilities
            assert_same_batch(part, stored)

    @pytest.mark.parametrize("shares", [(1, 3), (0.1, 0.2, 0.7), (5, 0, 3, 2)])
    def test_every_slice_has_the_parts(self, make, shares):
        mixed = Mixture([make(EPISODES[0])] * len(shares), shares=shares)
        sources = mixed.sample(200).source
        for start in range(0, 200, 20):
            counts = np.bincount(sources[start : start + 20], minlength=len(shares))
            assert counts.tolist() == pytest.approx(20 * np.array(shares) / sum(shares))

    def test_remainders_go_by_lot(self, make):
        mixed = Mixture([make(EPISODES[0])] * 3, shares=[0.02, 0.33, 0.65])
        counts = np.array([np.bincount(mixed.sample(10).source, minlength=3) for _ in range(1000)])
        assert counts.min(0).tolist() == [0, 3, 6] and counts.max(0).tolist() == [1, 4, 7]
        assert chisquare((counts - [0, 3, 6]).sum(0), [200, 300, 500]).pvalue > 1e-3

    def test_they_can_change_and_bad_ones_change_nothing(self, make):
        mixed = Mixture([make(EPISODES[0]), make([])], shares=[1, 0])
        assert not mixed.sample(5).source.any()
        for shares, cause in [
            ([1, -1], "not negative"),
            ([1, np.nan], "finite"),
            ([0, 0], "all zero"),
            ([1], "must be 2 numbers"),
            (0.5, "must be 2 numbers"),
            (["a", "b"], "must be numbers"),
        ]:
            with pytest.raises(ArgumentError, match=cause):
                mixed.shares = shares
        assert mixed.shares == (1, 0)
        mixed.shares = [1, 3]
        with pytest.raises(NotEnoughDataError, match=r"source 1: .* holds 0 transitions"):
            mixed.sample(4)
        mixed.shares = None
        assert not mixed.sample(5).source.any()

    def test_weights_are_each_sources_own(self, make):
        plain, weighted = make(EPISODES[0]), make(EPISODES[1], capacity=20, alpha=1.0, epsilon=0)
        mixed = Mixture([plain, weighted], shares=[1, 1])
        batch = mixed.sample(40, beta=1)
        assert (batch.weights[::2] == 1).all()
        assert batch.weights[1::2] == pytest.approx(priority_of(np.array(105)) / priority_of(batch["obs"][1::2]))
        assert mixed.update_priorities(batch.ids, batch["obs"] + 0.5) == 20
        assert mixed.priorities(batch.ids[1::2]) == pytest.approx(batch["obs"][1::2] + 0.5)
        with pytest.raises(ArgumentError, match="no priorities"):
            Mixture([plain, plain]).update_priorities([0], [1])


class TestAsOneStore:
    @pytest.mark.parametrize(
        "settings", [{}, {"capacity": 30, "alpha": 0.7, "epsilon": 0}], ids=["uniform", "weighted"]
    )
    @pytest.mark.parametrize(
        ("length", "options"),
        [
            (None, {"beta": 0.7}),
            (None, {"prioritized": False}),
            (None, {"returns_to_go": True}),
            (3, {"burn_in": 1}),
            (3, {"burn_in": 1, "boundary": "full"}),
            (2, {"boundary": "cross", "full": True, "finished": True}),
        ],
    )
    def test_frequencies_probabilities_and_weights(self, make, settings, length, options):
        stores, whole = four_and_one(make, **settings)
        nested = Mixture([stores[0], Mixture(stores[1:])])
        batches = [
            source.sample(6000, **options) if length is None else source.sample_sequences(6000, length, **options)
            for source in (whole, Mixture(stores), nested)
        ]
        drawn = [batch["obs"] if length is None else batch["obs"][:, options.get("burn_in", 0)] for batch in batches]
        one, *mixed = (batch[np.unique(obs, return_index=True)[1]] for batch, obs in zip(batches, drawn, strict=True))
        for found, obs in zip(mixed, drawn[1:], strict=True):
            assert_same_frequencies(drawn[0], obs)
            assert_same(found, one)
            for name in ("probabilities", "weights", "discount", "mask", "is_first", *["step_weights"] * bool(length)):
                assert_close(getattr(found, name), getattr(one, name), rtol=1e-6)

    @pytest.mark.parametrize("priority", [1e-3, 50])
    def test_weights_undo_the_odds_when_priorities_change_during_the_draw(self, make, monkeypatch, priority):
        stores = four_and_one(make, capacity=30, alpha=1.0, epsilon=0)[0]
        stores[0].update_priorities([0, 7], [1, 1])
        stores[0].update_priorities([1, 8], [2, 2])
        sample = stores[0].sample

        def overtaken(n, **options):
            stores[0].update_priorities([0, 7], [priority] * 2)
            return sample(n, **options)

        monkeypatch.setattr(stores[0], "sample", overtaken)
        batch = Mixture(stores).sample(500, beta=1)
        corrected = batch.weights * batch.probabilities
        assert set(batch.source) == {0, 1, 3} and batch.weights.max() <= 1
        assert corrected == pytest.approx(np.full(500, corrected[0]), rel=1e-6)

    def test_rows_come_in_no_order(self, make):
        sources = Mixture(four_and_one(make)[0]).sample(4000).source
        assert_same_frequencies(sources[:2000], sources[2000:])

    @pytest.mark.parametrize(
        "settings", [{}, {"capacity": 30, "alpha": 2.0, "epsilon": 0}], ids=["uniform", "weighted"]
    )
    @pytest.mark.parametrize("finished", [False, True])
    def test_without_replacement(self, make, settings, finished):
        stores, whole = four_and_one(make, **settings)
        options, mixed = {"replace": False, "finished": finished, "fields": ["obs"]}, Mixture(stores)
        draws = [np.array([source.sample(8, **options)["obs"] for _ in range(400)]) for source in (whole, mixed)]
        assert all(len(set(row)) == 8 for row in draws[1].tolist())
        for columns in (slice(0, 2), slice(6, 8)):
            assert_same_frequencies(*(draw[:, columns].ravel() // 100 for draw in draws))

        most = 15 if finished else 24 if settings else 25
        assert sorted(mixed.sample(most, **options)["obs"]) == sorted(whole.sample(most, **options)["obs"])
        with pytest.raises(NotEnoughDataError, match=f"cannot draw {most + 1} without replacement"):
            mixed.sample(most + 1, **options)

    def test_subsets_and_discards_count_with_what_they_can_give(self, make):
        stores = four_and_one(make, capacity=30, alpha=1.0)[0]
        stores[1].discard(0)
        mixed = Mixture([stores[0].subset(newest=2), stores[1], stores[3]])
        kept = np.array([17, 18, 110, 111, 120, 300, 301, 302, 303])
        counts = Counter(mixed.sample(5000)["obs"].tolist())
        assert sorted(counts) == kept.tolist()
        assert (
            chisquare([counts[obs] for obs in kept], 5000 * priority_of(kept) / priority_of(kept).sum()).pvalue > 1e-3
        )

    def test_a_condition_that_almost_nothing_meets(self, make):
        stores = [make([(0, 1, "terminated"), (10, 3000, None)]), make([(5000, 3, "terminated")])]
        mixed = Mixture(stores)
        assert abs(np.mean([mixed.sample(2, finished=True).source for _ in range(400)]) - 0.75) < 0.06
        with pytest.raises(NotEnoughDataError, match="hold 0 transitions"):
            Mixture([make([]), make([(0, 5, None)])]).sample(1, finished=True)


class TestKeys:
    def test_only_common_keys_come_in_the_first_sources_dtypes(self, make):
        wide = {"reward": Field((), "float64", role="reward"), "obs": Field((), "int16", role="observation")}
        words = {"note": Field((), str), "path": Field((None,), "int8")}
        fields = wide | {"info": words | {"cost": Field((), "float32", role="reward")}}

        def notes(obs, **more):
            return {"info": {"note": [str(o) for o in obs], "path": [np.arange(o % 3) for o in obs], **more}}

        first = make(EPISODES[0], SCALARS | {"info": words | {"path": Field((None,), "int64")}}, notes)
        mixed = Mixture([first, make(EPISODES[1], fields, lambda obs: notes(obs, cost=obs))])
        assert mixed.fields == first.fields
        for shares in ([0, 1], [1, 1]):
            mixed.shares = shares
            batch = mixed.sample(6, gamma={"reward": 0.5})
            assert list(batch) == list(first.sample(1)) and list(batch.discount) == ["reward"]
            assert (batch["obs"].dtype, batch.total_reward.dtype) == (np.int64, np.float32)
            assert_same(batch["info"], notes(batch["obs"])["info"])
        assert set(mixed.sample(4, fields=iter(["info"]))["info"]) == {"note", "path"}
        windows = mixed.sample(4, offsets={"info": [0, 1], "obs": [0]})
        assert set(windows["info"]) == {"note", "path"} and windows.padded["info"].shape == (4, 2)
        assert [notes[0] for notes in windows["info/note"]] == [str(obs) for obs in windows["obs"][:, 0]]
        with pytest.raises(FieldError, match="not every source has a field named 'info/cost'"):
            mixed.sample(4, fields=["info/cost"])

    @pytest.mark.parametrize("dtypes", [("bfloat16", "bfloat16"), ("bfloat16", "float64"), ("float32", "bfloat16")])
    def test_bfloat16_mixes_as_any_float(self, make, dtypes):
        stores = [
            make(episodes, SCALARS | {"value": Field((), dtype)}, lambda obs: {"value": obs / 2})
            for episodes, dtype in zip(EPISODES, dtypes, strict=False)
        ]
        batch = Mixture(stores, shares=[1, 1]).sample(20)
        assert str(batch["value"].dtype) == dtypes[0] and np.array_equal(batch["value"].astype(float), batch["obs"] / 2)

    def test_fields_that_appear_later_are_noticed(self, make):
        late, early = make([], fields=None), make(EPISODES[0])
        mixed = Mixture([late, early])
        assert mixed.sample(2)["obs"].dtype == np.int64
        late.extend(run_of(50, 4) | {"obs": np.int16([50, 51, 52, 53]), "next_obs": np.int16([51, 52, 53, 54])})
        for store in (late, early):
            assert "value" not in mixed.sample(2)
            store.add_field("value", Field((), "float32"), default=3)
        assert mixed.sample(2)["value"].tolist() == [3, 3] and mixed.sample(2)["obs"].dtype == np.int16

    @pytest.mark.parametrize("shares", [None, [1, 1], [1, 0]])
    def test_a_field_that_all_gain_between_two_draws_is_in_the_second(self, make, shares):
        stores = [make(episodes) for episodes in EPISODES[:2]]
        mixed = Mixture(stores, shares=shares)
        assert "value" not in mixed.sample(8)
        for store in stores:
            store.add_field("value", Field((), "float32"), default=3)
        stores[0].add_field("own", Field((), "float32"))
        batch = mixed.sample(8)
        assert batch["value"].tolist() == [3] * 8 and "own" not in batch

    def test_a_reward_that_one_source_gains_needs_no_gamma(self, make):
        stores = [make(episodes) for episodes in EPISODES[:2]]
        mixed = Mixture(stores, shares=[1, 1])
        stores[0].add_field("bonus", Field((), "float32", role="reward"))
        assert list(mixed.sample(8, n_step=3, gamma={"reward": 0.9}).discount) == ["reward"]

    def test_a_source_may_give_arrays_in_either_byte_order(self, make):
        class Swapped:
            def __init__(self, store):
                self.store = store

            def __getattr__(self, name):
                return getattr(self.store, name)

            def sample(self, n):
                return self.store.sample(n).map(lambda array: array.astype(array.dtype.newbyteorder()))

        mixed = Mixture([Swapped(make(EPISODES[0])), make(EPISODES[1])], shares=[1, 1])
        batch = mixed.sample(10)
        assert batch["obs"].tolist() == mixed.get(batch.ids)["obs"].tolist()

    @pytest.mark.parametrize("width", [1, 3, 4, 8, 15, 16, 17, 32, 68, 128, 129, 1024])
    def test_rows_of_every_width_are_woven_whole(self, tmp_path, width):
        values = np.random.default_rng(0).integers(256, size=(2, 9, width), dtype=np.uint8)
        flags = {"terminated": np.zeros(9, bool), "truncated": np.zeros(9, bool)}
        with diskreplay.create(tmp_path / "a") as first, diskreplay.create(tmp_path / "b") as second:
            first.extend({"value": values[0], **flags})
            second.extend({"value": values[1], **flags})
            batch = (mixed := Mixture([first, second])).sample(50)
            assert np.array_equal(batch["value"], values[mixed.locate(batch.ids)])

    @pytest.mark.parametrize(
        ("fields", "cause"),
        [
            ({"obs": Field((2,), "int64", role="observation")}, r"'obs' is .* source 0 and .* source 1.*shapes"),
            ({"obs": Field((), str, role="observation")}, "kinds of value"),
            ({"reward": Field((), "float32")}, "roles"),
            ({"other": Field((), "float32")}, "no field in common"),
        ],
    )
    def test_fields_that_disagree_are_refused(self, make, fields, cause):
        with pytest.raises(FieldError, match=cause):
            Mixture([make([]), make([], fields)])

    def test_a_value_that_the_first_dtype_cannot_hold_is_refused(self, make):
        narrow = make(EPISODES[0], SCALARS | {"obs": Field((), "uint8", role="observation")})
        with pytest.raises(FieldError, match=r"'obs'.*uint8, which cannot hold another's 30\d"):
            Mixture([narrow, make(EPISODES[3])], shares=[1, 1]).sample(2)

    def test_jpeg_mixes_with_arrays_only_when_decoded(self, make):
        def with_image(codec):
            fields = SCALARS | {"image": Field((8, 8), "uint8", codec=codec)}
            return make(EPISODES[0], fields, lambda obs: {"image": np.full((len(obs), 8, 8), 255)})

        mixed = Mixture([with_image("jpeg"), with_image(None)], shares=[1, 1])
        assert (mixed.sample(4)["image"] == 255).all() and "obs" in mixed.sample(4, fields=["obs"], decode=False)
        with pytest.raises(ArgumentError, match=r"\['image'\], which only some of the sources hold as JPEG"):
            mixed.sample(1, decode=False)


class TestIds:
    @pytest.fixture
    def mixed(self, make):
        return Mixture(four_and_one(make, capacity=30, alpha=1.0)[0])

    def test_get_gives_what_was_drawn(self, mixed):
        batch = mixed.sample_sequences(12, 4, n_step=2)
        assert (batch.ids == -1).any() and np.array_equal(batch.ids == -1, ~batch.mask)
        assert_same(mixed.get_sequences(batch.ids[:, 0], 4, n_step=2), batch)
        for ids in (batch.ids[:, :1].reshape(3, 4), batch.ids[0, 0], batch.ids[:0, 0]):
            got = mixed.get(ids, n_step=2)
            assert_same(got["obs"], batch["obs"][:, 0][: ids.size].reshape(ids.shape)[()])
            assert np.array_equal(got.ids, ids) and got.probabilities is None
        out = mixed.sample(12, n_step=2)
        assert mixed.get(batch.ids[:, 0], n_step=2, out=out) is out and np.array_equal(out["obs"], batch["obs"][:, 0])
        assert mixed.sample(12, out={"obs": out["obs"]}, fields=["obs"])["obs"] is out["obs"]

    def test_positions_and_shift(self, mixed):
        batch = mixed.sample_sequences(12, 4)
        assert np.array_equal(mixed.shift(batch.ids[:, :1], range(4)), batch.ids)
        place = mixed.positions(batch.ids[:, :1])
        assert np.array_equal(mixed.shift(batch.ids[:, :1], -99, clamp=True), place.first)
        assert np.array_equal(place.before, batch["obs"][:, :1] % 10)

    def test_bad_ids_and_priorities_change_nothing(self, mixed):
        ids = np.unique(mixed.sample(200).ids)
        before = mixed.priorities(ids)
        for error, cause, given in [
            (NotFoundError, "source 3: id 99 has never been added", ([*ids, 99 * 4 + 3], np.ones(len(ids) + 1))),
            (NotFoundError, "id -2", ([*ids, -2], np.ones(len(ids) + 1))),
            (ArgumentError, "nan at index 1", (ids[:2], [1, np.nan])),
            (ArgumentError, "shape", (ids, [1])),
            (ArgumentError, "ids must be integers", ([0.5], [1])),
        ]:
            with pytest.raises(error, match=cause):
                mixed.update_priorities(*given)
        assert np.array_equal(mixed.priorities(ids), before) and mixed.update_priorities([-1], [1]) == 0
        with pytest.raises(NotFoundError, match="source 2"):
            mixed.get([0, 2])
        with pytest.raises(ArgumentError, match="mix subsets instead"):
            mixed.sample(1, among=range(3))
        with pytest.raises(ArgumentError, match="n must be an integer of at least 1, not 0"):
            mixed.sample(0)

    def test_it_pickles_and_follows_checkpoints(self, mixed):
        mixed.shares = [1, 2, 0, 1]
        for store in mixed.sources:
            store.checkpoint("here")
        first = mixed.sample(9)
        for store in mixed.sources:
            store.restore()
        assert_same_batch(mixed.sample(9), first)
        copied = assert_stable(mixed)
        assert copied.shares == mixed.shares and len(copied) == 25
        assert_same(copied.get(first.ids), first)


class TestOtherSources:
    @pytest.mark.parametrize("shares", [None, [1, 1]])
    def test_five_members_are_enough(self, make, shares):
        own, store = Counting(), make(EPISODES[0], capacity=20, alpha=0.0)
        mixed = Mixture([own, store], shares=shares)
        assert all(isinstance(source, Source) for source in (own, store, mixed)) and len(mixed) == 24
        batch = mixed.sample(1000)
        assert abs(batch.source.mean() - 0.5) < 0.06 and np.array_equal(batch["obs"] >= 1000, batch.source == 0)
        assert (batch.weights == 1).all() and batch.discount is None
        assert mixed.sample_sequences(6, 3)["obs"].shape == (6, 3)
        rows = batch[batch.source == 0][:2]
        assert mixed.update_priorities(rows.ids, [5, 6]) == 2 and own.updated == ([0, 1], [5, 6])
        with pytest.raises(ArgumentError, match="needs a source with get, which a Counting lacks"):
            mixed.get(rows.ids)
        assert len(assert_stable(Mixture([own, own], shares=shares)).sample(5).ids) == 5

    def test_a_source_that_breaks_its_promise_is_named(self, make):
        own = Counting()
        own.sample = lambda n: Counting().sample(n + 1)
        with pytest.raises(FieldError, match=r"'obs' cannot be mixed: source 1 gave the shape \(3,\), not \(2,\)"):
            Mixture([make(EPISODES[0]), own], shares=[1, 1]).sample(4)
        own.sample = lambda n: Batch({"obs": np.arange(n)})
        with pytest.raises(FieldError, match="without 'next_obs'"):
            Mixture([own]).sample(4)
        for wrong in ([], make([]), ["a/path"]):
            with pytest.raises(ArgumentError, match=r"one or more sources|needs a source with sample"):
                Mixture(wrong)

    def test_all_sources_are_asked_before_any_is_waited_for(self):
        asked = itertools.count(1)

        class Slow(Counting):
            def sample(self, n):
                number = next(asked)
                futures.append(pool.submit(Counting.sample, self, n))
                result = futures[-1].result
                futures[-1].result = lambda: waited.append((number, len(futures))) or result()
                return futures[-1]

        futures, waited = [], []
        with ThreadPoolExecutor(1) as pool:
            assert Mixture([Slow(), Slow()], shares=[1, 1]).sample(4)["obs"].tolist() == [1000, 1000, 1001, 1001]
        assert waited == [(1, 2), (2, 2)]
