"""Times, gaps and forecasts."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tsa.api import ARIMA
from studies import STUDIES, assert_same_fit

import compositelik as cl
from compositelik.likelihoods.regular_series import RegularSeries
from compositelik.likelihoods.series import SeriesObjective

DATA = STUDIES["series"].data
Y, STEPS = DATA["y"].to_numpy(), DATA["t"].to_numpy()


def calendar(freq, **options):
    return pd.date_range("2001-01-31", periods=200, freq=freq, **options)


def time_step(results):
    return dict(row[:2] for row in results.summary().tables[0].data)["Time step:"]


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (calendar("D"), "1 day"),
        (calendar("D", tz="Europe/Paris"), "1 day"),
        (calendar("12h", tz="UTC").tz_convert("Europe/Paris"), "12 hours"),
        (calendar("B"), "1 business day"),
        (calendar("W"), "1 week"),
        (calendar("4W"), "4 weeks"),
        (calendar("15min"), "15 minutes"),
        (calendar("MS"), "1 month"),
        (calendar("ME"), "1 month"),
        (calendar("BME"), "1 month"),
        (calendar("BMS"), "1 month"),
        (calendar("MS") + pd.Timedelta(days=14), "1 month"),
        (calendar("QE"), "1 quarter"),
        (calendar("YS"), "1 year"),
        (pd.period_range("2001-01", periods=200, freq="M"), "1 month"),
        (pd.period_range("2001-01", periods=200, freq="Q"), "1 quarter"),
        (pd.timedelta_range(0, periods=200, freq="h"), "1 hour"),
        (pd.Index(np.arange(200) + 10**15), "1"),
    ],
    ids=lambda value: value if isinstance(value, str) else str(value.dtype),
)
def test_calendar_steps(times, step):
    results = cl.PairwiseAR1(pd.Series(Y), time=times[STEPS]).fit()
    assert_same_fit(results, cl.PairwiseAR1(Y, time=STEPS).fit())
    assert time_step(results) == step
    assert list(results.forecast(9).index) == list(times[STEPS[-1] + 1 :][:9])


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: t.strftime("%Y-%m-%d"),
        lambda t: list(t.strftime("%Y-%m")),
        lambda t: t.date,
        lambda t: t.to_numpy("M8[M]"),
        lambda t: pd.Series(t).astype("category"),
        lambda t: pd.Series(t.date).astype("date32[pyarrow]"),
    ],
)
def test_dates_however_typed(convert):
    results = cl.PairwiseAR1(Y, time=convert(calendar("MS")[STEPS])).fit()
    assert_same_fit(results, cl.PairwiseAR1(Y, time=STEPS).fit())


def test_position_and_index_are_the_default_times():
    expected = cl.PairwiseAR1(Y, time=STEPS).fit()
    padded = pd.Series(Y, STEPS).reindex(range(200))
    for missing in ("none", "drop"):
        assert_same_fit(
            cl.PairwiseAR1(padded.to_numpy(), missing=missing).fit(), expected
        )
    dated = pd.Series(Y, calendar("MS")[STEPS]).sample(frac=1, random_state=0)
    assert_same_fit(cl.PairwiseAR1(dated).fit(), expected)
    filled = padded.fillna(0).to_frame("y")
    subset = cl.PairwiseAR1.from_formula("y ~ 1", filled, subset=padded.notna())
    assert_same_fit(subset.fit(), expected)
    regressor = np.where(padded.isna(), np.nan, 1.0)
    assert_same_fit(cl.PairwiseAR1(filled["y"], regressor).fit(), expected)


def test_panel_rows_are_numbered_within_their_series():
    data = DATA.assign(t=DATA.groupby("g").cumcount()).sort_values(["t", "g"])
    study = STUDIES["panel"]
    assert_same_fit(study.fit(data, time=None), study.fit(data))


def test_time_step_rescales_the_autocorrelation():
    whole = cl.PairwiseAR1(Y, time=STEPS).fit()
    assert_same_fit(
        cl.PairwiseAR1(Y, time=1990 + STEPS / 12, time_step=1 / 12).fit(), whole
    )
    weekly = cl.PairwiseAR1(Y, time=calendar("D")[STEPS], time_step="W").fit()
    for unit, other in [
        (1 / 7, weekly),
        (1 / 12, cl.PairwiseAR1(Y, time=STEPS / 12).fit()),
        (86400, cl.PairwiseAR1(Y, time=86400 * STEPS).fit()),
    ]:
        assert_allclose(other.llf, whole.llf, rtol=1e-10)
        assert_allclose(other.params[1] ** unit, whole.params[1], rtol=1e-7)
        assert_allclose(other.conf_int()[1] ** unit, whole.conf_int()[1], rtol=0.02)
        assert np.isnan(other.pvalues[1])


def test_a_positive_autocorrelation_can_end_on_the_boundary():
    with pytest.warns(cl.BoundaryWarning, match="ar.L1 = 0"):
        results = cl.PairwiseAR1(np.diff(DATA["z"]), time=2 * np.arange(119)).fit()
    assert results.params[1] == 0
    assert list(np.isnan(results.bse)) == [False, True, False]
    assert "boundary" in str(results.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": np.minimum(STEPS, STEPS[-2])}, "duplicates.*rows 118, 119.*groups"),
        ({"time": calendar("D")[STEPS].strftime("%d/%m/%Y")}, "not an ISO date"),
        ({"time": STEPS, "time_step": "D"}, "positive number"),
        ({"time": STEPS, "time_step": 0}, "positive number"),
        ({"time": calendar("D")[STEPS], "time_step": 2}, "does not suit dates"),
        ({"time": calendar("D")[STEPS], "time_step": "soon"}, "does not suit dates"),
        ({"time": calendar("D")[STEPS], "time_step": "B"}, "weekend"),
        ({"time": STEPS * 1e-5}, "Set time_step"),
        ({"time": STEPS * 10**14}, "Set time_step"),
        ({"max_lag": 0}, "max_lag must be a whole number"),
    ],
)
def test_bad_times(options, message):
    with pytest.raises(ValueError, match=message):
        cl.PairwiseAR1(Y, **options).fit()


@pytest.mark.parametrize(
    ("n", "a", "gap"), [(50, 0.7, 1), (20_000, -0.6, 1), (9000, 0.99, 3)]
)
@pytest.mark.parametrize("k", [1, 2])
def test_the_regular_fast_path_matches_the_general_one(n, a, gap, k):
    rng = np.random.default_rng(0)
    x, time = np.column_stack([np.ones(n), rng.normal(size=n)]), gap * np.arange(n)
    y = cl.PairwiseAR1(rng.normal(size=n), x, time=time).simulate([1, 1, a, 1], rng=1)
    x, adjacent = x[:, :k], np.column_stack([np.arange(n - 1), np.arange(1, n)])
    fast, slow = (cl.PairwiseAR1(y, x, time=time, pairs=p) for p in (None, adjacent))
    assert (type(fast._objective), type(slow._objective)) == (
        RegularSeries,
        SeriesObjective,
    )
    assert_same_fit(fast.fit(), slow.fit())
    assert_allclose(fast.fit().variability, slow.fit().variability, rtol=1e-7)


def test_forecasts_match_a_kalman_filter():
    y = pd.Series(Y, STEPS).reindex(range(STEPS[-1] + 3)).to_numpy()
    x = np.column_stack([np.ones(len(y) + 4), np.cos(np.arange(len(y) + 4))])
    results = cl.PairwiseAR1(y, x[:-4]).fit()
    peer = ARIMA(y, x[:-4], order=(1, 0, 0), trend="n")

    def filtered(params):
        return peer.filter(params).get_forecast(4, exog=x[-4:])

    found, expected = results.get_forecast(4, x[-4:]), filtered(results.params)
    assert_allclose(found.predicted_mean, expected.predicted_mean)
    moved = [filtered(results.params + 1e-6 * e).predicted_mean for e in np.eye(4)]
    gradient = (np.array(moved) - expected.predicted_mean).T / 1e-6
    added = np.diag(gradient @ results.cov_params() @ gradient.T)
    assert_allclose(found.se_mean**2, expected.se_mean**2 + added, rtol=1e-6)
    assert found.conf_int().shape == (4, 2)
    with pytest.raises(ValueError, match="needs exog"):
        results.forecast(4)


def test_a_panel_forecasts_each_series():
    results = STUDIES["panel"].fit(right="1")
    mean, a, _ = results.params
    forecast = results.forecast(2)
    for group, last in DATA.groupby("g").last().iterrows():
        expected = mean + a**2 * (last["y"] - mean)
        assert_allclose(forecast[group, last["t"] + 2], expected)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: pd.Index(t.date),
        lambda t: t.strftime("%Y-%m-%d"),
        lambda t: t.astype("timestamp[s][pyarrow]"),
        lambda t: t.tz_localize("Europe/Berlin").astype(str),
        lambda t: pd.MultiIndex.from_arrays([t, np.zeros(len(t))]),
    ],
)
def test_dates_in_any_index_are_the_time(convert):
    series = pd.Series(Y, convert(calendar("D")[STEPS])).sample(frac=1, random_state=0)
    assert_same_fit(cl.PairwiseAR1(series).fit(), cl.PairwiseAR1(Y, time=STEPS).fit())


def test_an_index_that_may_be_the_time_is_questioned():
    with pytest.raises(ValueError, match="index 't' has gaps"):
        cl.PairwiseAR1(DATA.set_index("t")["y"])
    with pytest.raises(ValueError, match="index 't' has gaps"):
        cl.PairwiseAR1.from_formula("y ~ 1", DATA.set_index(["g", "t"]), groups="g")


@pytest.mark.parametrize("missing", ["none", "drop"])
def test_unobserved_rows_keep_their_time(missing):
    series = pd.Series(Y.copy(), calendar("D")[:120])
    series[(series.index.day_of_week > 4) | (np.arange(120) > 116)] = np.nan
    fit = cl.PairwiseAR1(series, missing=missing).fit()
    assert_same_fit(fit, cl.PairwiseAR1(series.to_numpy()).fit())
    assert fit.forecast().index[0] == calendar("D")[120]


def test_rounded_decimal_years_and_third_fridays():
    y = Y * (-1) ** STEPS
    expected, years = cl.PairwiseAR1(y, time=STEPS).fit(), 1990 + STEPS / 12
    for time in (years.astype("float32"), years.round(3)):
        assert_same_fit(cl.PairwiseAR1(y, time=time, time_step=1 / 12).fit(), expected)
    assert_same_fit(cl.PairwiseAR1(y, time=calendar("WOM-3FRI")[STEPS]).fit(), expected)


def test_future_regressors_are_matched_by_label():
    data = DATA.assign(t=calendar("D")[STEPS])
    fit, future = STUDIES["series"].fit(data, "x"), calendar("D")[STEPS[-1] + 1 :]
    new = pd.DataFrame({"x": [1.0, 5.0]}, future[:2])
    assert fit.forecast(2, new[::-1]).equals(fit.forecast(2, {"x": [1.0, 5.0]}))
    with pytest.raises(ValueError, match="no single row"):
        fit.forecast(2, new.set_axis(future[1:3]))
    panel, new = STUDIES["panel"].fit(right="x"), DATA.groupby("g").last().reset_index()
    assert panel.forecast(1, new[::-1]).equals(panel.forecast(1, new[["x"]]))
    with pytest.raises(ValueError, match="use forecast"):
        cl.PairwiseAR1(Y).fit().predict([120, 121])


def test_few_close_pairs_warn_and_the_ratio_test_holds():
    rejected = warned = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        time = np.cumsum(
            np.where(np.arange(100) % 25 == 1, 1, rng.integers(20, 60, 100))
        )
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit = cl.PairwiseAR1(rng.normal(size=100), time=time).fit()
        warned += any("close in time" in str(each.message) for each in caught)
        rejected += fit.lr_test("ar.L1 = 0").pvalue < 0.05
    assert warned > 100
    assert rejected < stats.binom.isf(0.01, 200, 0.05)
