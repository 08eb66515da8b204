import tracemalloc
import warnings

import numpy as np
import pytest

import diskreplay
from diskreplay import ArgumentError, Field, FieldError, NotEnoughDataError
from diskreplay.handle import quantiles, statistics
from tests.helpers import SCALARS, assert_close, run_of
from tests.pickling import assert_stable

FRACTIONS = (0, 0.01, 0.5, 0.777, 1)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(statistics, "_BLOCK_VALUES", 100)
    monkeypatch.setattr(statistics, "_READ_BYTES", 2000)
    monkeypatch.setattr(statistics, "_BLOCK_IDS", 70)
    monkeypatch.setattr(quantiles, "_COUNTERS", 1 << 12)


def store_of(path, values, field=None):
    buffer = diskreplay.create(path, fields={"x": field or Field(values.shape[1:], values.dtype)})
    never = np.zeros(len(values), bool)
    buffer.extend({"x": values, "terminated": never, "truncated": never})
    return buffer


def assert_as_numpy(found, values, axis):
    wide = values.astype(np.float64)
    assert_close(found.mean, wide.mean(axis), rtol=1e-11)
    assert_close(found.std, wide.std(axis), rtol=1e-7)
    assert np.array_equal(found.min, values.min(axis)) and np.array_equal(found.max, values.max(axis))
    for fraction, figures in found.quantiles.items():
        assert_close(figures, np.quantile(wide, fraction, axis), rtol=1e-11)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64", "float16", "float32", "float64"])
def test_figures_are_numpys(path, small_blocks, dtype):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind in "iu":
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (150, 2, 3), dtype, endpoint=True)
    else:
        values = (rng.normal(size=(150, 2, 3)) * 30).round(1).astype(dtype)
    values[:, 0, 0] = rng.integers(2, size=150)  # many ties
    with store_of(path, values) as buffer:
        found = buffer.statistics(quantiles=FRACTIONS)["x"]
    assert_as_numpy(found, values, 0)
    assert np.array_equal(found.min_id, values.argmin(0)) and np.array_equal(found.max_id, values.argmax(0))
    assert (found.count, found.not_finite, found.first_not_finite, found.min.dtype) == (150, 0, None, dtype)
    assert list(assert_stable(found).quantiles) == list(FRACTIONS)


def test_a_large_mean_costs_no_digits(path, small_blocks):
    values = 1e9 + np.random.default_rng(0).normal(size=500)
    with store_of(path, values) as buffer:
        found = buffer.statistics("x", quantiles=0.5)["x"]
    assert_as_numpy(found, values, 0)
    assert type(found.mean) is type(found.quantiles[0.5]) is float and type(found.min_id) is int


@pytest.mark.parametrize(
    ("field", "pooled"),
    [
        (Field((32, 33, 3), "uint8"), (1, 2)),
        (Field((3, 32, 32), "uint8"), (2, 3)),
        (Field((32, 32), "uint16"), (1, 2)),
        (Field((64, 64, 1), "float32"), (1, 2)),
        (Field((2, 32, 32, 3), "uint8", stack_axis=0), (1, 2, 3)),
        (Field((50, 32), "float32"), ()),
    ],
)
def test_an_image_has_figures_for_each_channel(path, monkeypatch, field, pooled):
    monkeypatch.setattr(statistics, "_BLOCK_VALUES", 5000)
    values = np.random.default_rng(0).integers(1, 200, (6, *field.shape)).astype(field.dtype)
    values[4].flat[-1] = 250
    with store_of(path, values, field) as buffer:
        found = buffer.statistics(quantiles=[0.3])["x"]
    assert_as_numpy(found, values, (0, *pooled))
    assert np.ravel(found.max_id)[-1] == 4


def test_an_axis_of_varying_length_is_pooled(path, small_blocks):
    rng = np.random.default_rng(0)
    clouds = [rng.normal(size=(length, 3)) for length in (0, 5, 0, 90, 1, 7, 0)]
    clouds[4][0, 1], clouds[5][0, 2] = 9, 9
    with store_of(path, clouds, Field((None, 3), "float64")) as buffer:
        found = buffer.statistics(quantiles=FRACTIONS)["x"]
    assert_as_numpy(found, np.concatenate(clouds), 0)
    assert found.max_id[1:].tolist() == [4, 5] and found.count == 7


def test_values_that_are_not_finite_are_counted_and_left_out(path, small_blocks):
    values = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
    values[5:, 2] = np.nan
    values[:5, 2] = -np.inf
    values[120:190, 1] = [np.inf, -np.nan] * 35
    with store_of(path, values) as buffer:
        found = buffer.statistics(quantiles=FRACTIONS, among=range(3, 1000))["x"]
    assert (found.count, found.not_finite, found.first_not_finite, found.min_id[2]) == (197, 197 + 70, 3, -1)
    kept = np.where(np.isfinite(values), values, np.nan)[3:].astype(np.float64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the element with no finite value
        expected = [figure(kept, 0) for figure in (np.nanmean, np.nanstd, np.nanmin, np.nanmax)]
        np.testing.assert_allclose([found.mean, found.std, found.min, found.max], expected)
        np.testing.assert_allclose(list(found.quantiles.values()), np.nanquantile(kept, FRACTIONS, 0))


def test_choosing_fields_and_ids(path):
    fields = SCALARS | {"info": {"note": Field((), str), "cost": Field((), "int8")}}
    with diskreplay.create(path, capacity=8, fields=fields) as buffer:
        with pytest.raises(NotEnoughDataError, match="no transitions"):
            buffer.statistics()
        buffer.extend(run_of(0, 10, end="truncated") | {"info": {"note": ["a"] * 10, "cost": np.arange(10)}})
        assert list(buffer.statistics()) == ["obs", "reward", "info/cost"]
        found = buffer.statistics(["next_obs", "info", "truncated"])
        assert {name: one.mean for name, one in found.items()} == {
            "next_obs": 6.5,
            "info/cost": 5.5,
            "truncated": 1 / 8,
        }
        assert buffer.statistics("obs", among=[9, 3, 9])["obs"].mean == 6
        assert buffer.statistics("obs", among=range(4))["obs"].count == 2
        for error, cause, options in [
            (FieldError, "no field is named 'cost'", {"fields": ["cost"]}),
            (FieldError, "'info/note' has no statistics", {"fields": ["info/note"]}),
            (ArgumentError, "from 0 to 1, not 99", {"quantiles": [99]}),
            (NotEnoughDataError, "none is live", {"among": [0]}),
        ]:
            with pytest.raises(error, match=cause):
                buffer.statistics(**options)


def test_memory_does_not_follow_the_data(path, monkeypatch):
    monkeypatch.setattr(statistics, "_BLOCK_VALUES", 1 << 13)
    monkeypatch.setattr(statistics, "_READ_BYTES", 1 << 16)
    monkeypatch.setattr(quantiles, "_COUNTERS", 1 << 15)
    values = np.random.default_rng(0).normal(size=(20_000, 64)).astype(np.float16)
    with store_of(path, values) as buffer:
        tracemalloc.start()
        try:
            found = buffer.statistics(quantiles=[0.25])["x"]
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert_as_numpy(found, values, 0)
    assert peak < values.nbytes / 2
