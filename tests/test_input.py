"""One battery over the models: one data set, one result; bad input, a clear error."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.tools.sm_exceptions import MissingDataError
from studies import STUDIES, assert_same_fit

import compositelik as cl

NUMBERS = ["x", "z", "y", "u", "v"]
FORMS = {
    "shuffled": lambda d: d.sample(frac=1, random_state=0),
    "duplicated index": lambda d: d.set_axis(np.arange(len(d)) // 7),
    "text index": lambda d: d.set_axis([f"row {i}" for i in d.index]),
    "integer": lambda d: d.astype({"x": "int8", "t": "uint8", "g": float}),
    "float32": lambda d: d.astype(dict.fromkeys([*NUMBERS, "t"], "float32")),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "polars": pl.from_pandas,
    "dict": lambda d: d.to_dict("list"),
    "text groups": lambda d: d.assign(g="group " + d["g"].astype(str)),
    "categorical": lambda d: d.assign(
        g=pd.Categorical(d["g"], range(40, -1, -1)),
        kind=pd.Categorical(d["kind"], ["a", "b", "c", "unused"]),
    ),
    "index levels": lambda d: d.set_index(["g", "t"]),
}


def with_holes(data):
    data = data.copy()
    data.loc[[3, 17, 18, 60], ["y", "u", "v"]] = np.nan
    data.loc[[40, 77], "u"] = np.nan
    data.loc[[9, 90], "z"] = np.nan
    return data


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("right", ["x + z", "kind + I(x**3) + z"])
def test_forms(study, engine, form, right):
    data = with_holes(study.data)
    assert_same_fit(study.fit(FORMS[form](data), right), study.fit(data, right))


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        lambda d: d,
        lambda d: d.to_numpy().tolist(),
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas,
    ],
)
def test_arrays_match_the_formula(study, convert):
    assert_same_fit(study.arrays(convert).fit(), study.fit())


@pytest.mark.parametrize("right", ["x + z", "center(z) + kind", "C(x)"])
@pytest.mark.parametrize("missing", ["none", "drop"])
def test_absent_rows_equal_nan(study, engine, right, missing):
    data = with_holes(study.data)
    data.loc[3, ["kind", "x"]] = "only here", 99
    absent = data.drop([3, 17, 18, 60])
    results = study.fit(data, right, missing=missing)
    assert_same_fit(results, study.fit(absent, right))


def test_missing_values_are_counted(study):
    data = with_holes(study.data)
    results = study.fit(data)
    text = " ".join(str(results.summary()).split())
    assert f"{14 if len(study.responses) > 1 else 4} missing responses" in text
    assert "completely at random" in text
    assert "2 rows with a missing regressor" in text
    assert results.nobs == 114
    assert results.resid.index.equals(data.index.drop([9, 90]))
    assert len(study.fit(data, missing="drop").resid) == 114
    with pytest.raises(MissingDataError, match="rows 3, 9, 17"):
        study.fit(data, missing="raise")


@pytest.mark.parametrize("name", ["series", "panel", "intraclass"])
def test_a_missing_label_drops_its_row(name):
    study = STUDIES[name]
    data = study.data.astype({"g": str, "t": float})
    data.loc[5, ["g", "t"]] = np.nan
    data.loc[50, ["g", "t"]] = " ", np.nan
    assert_same_fit(study.fit(data), study.fit(study.data.drop([5, 50])))


def test_subset(study):
    keep = study.data.index[study.data.index % 9 != 4][::-1]
    expected = study.fit(study.data.loc[keep])
    assert_same_fit(study.fit(subset=keep), expected)
    mask = study.data.index.isin(keep)
    extras = {name: study.data[c].to_numpy() for name, c in study.options.items()}
    assert_same_fit(
        study.fit(pl.from_pandas(study.data), subset=mask, **extras), expected
    )


def test_wide_equals_long():
    wide = with_holes(STUDIES["mvn"].data)
    long = wide.melt(["x", "z"], ["y", "u", "v"], ignore_index=False).reset_index()
    assert_same_fit(
        cl.IntraclassPairwise.from_formula("y + u + v ~ x + z", wide).fit(),
        cl.IntraclassPairwise.from_formula("value ~ x + z", long, groups="index").fit(),
    )


@pytest.mark.parametrize("name", STUDIES)
@given(st.integers(-8, 8), st.integers(-8, 8), st.booleans())
def test_units_change_only_units(name, y_power, x_power, shifted):
    study, (y_unit, x_unit) = STUDIES[name], 10.0 ** np.array([y_power, x_power])
    data = with_holes(study.data)
    before, offset = study.fit(data), 1e8 * shifted
    new_x = pd.DataFrame({"x": [(4 + offset) * x_unit], "z": 0})
    data[study.responses] = (data[study.responses] + offset) * y_unit
    data["x"] = (data["x"] + offset) * x_unit
    after = study.fit(data)
    units = {"x": y_unit / x_unit, "z": y_unit, "rho": 1, "L1": 1}
    for key in before.params.index[~before.params.index.str.contains("Intercept")]:
        unit = units.get(key.split(".")[-1], y_unit**2)
        assert_allclose(after.bse[key], unit * before.bse[key], rtol=1e-5)
        assert (
            abs(after.params[key] / unit - before.params[key]) < 1e-5 * before.bse[key]
        )
    old = before.get_prediction({"x": [4], "z": [0]}).se_mean
    assert_allclose(after.get_prediction(new_x).se_mean, y_unit * old, rtol=1e-5)
    columns = [
        each.compare_mle()["efficiency"].filter(regex="x|z") for each in (before, after)
    ]
    assert_allclose(*columns, rtol=1e-5)


def changed(column, value, row=7):
    def change(data):
        data = data.astype(
            {column: object} if isinstance(value, str) else {column: float}
        )
        data.loc[row, column] = value
        return data

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (changed("y", np.inf), "endog has infinite values in column 'y', at rows 7"),
        (changed("z", -np.inf), "exog has infinite values in column 'z', at rows 7"),
        (changed("y", "n/a"), "endog 'y' holds text, such as 'n/a'"),
        (changed("z", "n/a"), "'z' holds numbers as text.*'n/a'"),
        (lambda d: d.assign(y=d["y"].astype(str)), "endog 'y' holds text"),
        (lambda d: d.assign(z=2 * d["x"] + 1), "collinear.*'Intercept', 'x', 'z'"),
        (lambda d: d.assign(z=0.0), "collinear.*'z'"),
        (lambda d: d.assign(y=0.1), "'y' is constant"),
        (lambda d: d.assign(y=d["x"] / 3), "fits endog 'y' exactly"),
        (lambda d: d.assign(x=np.nan), "No row has an observed response"),
        (lambda d: d.assign(z=pd.to_datetime(d["t"])), "'z' holds dates"),
        (lambda d: d.drop(columns="z"), "'x \\+ z' cannot be evaluated"),
        (lambda d: d.iloc[:0], "empty"),
    ],
)
def test_bad_data(study, engine, change, message):
    with pytest.raises(ValueError, match=message):
        study.fit(change(study.data))


def test_lengths_and_indexes_must_agree(study):
    y, x = study.data[study.responses], study.data[["x"]]
    extras = {name: study.data[column] for name, column in study.options.items()}
    with pytest.raises(
        ValueError, match="exog has length 119 but endog has length 120"
    ):
        study.cls(y, x[1:], **extras)
    with pytest.raises(ValueError, match="index of exog differs"):
        study.cls(y, x[::-1], **extras)
    for name, values in extras.items():
        for wrong, message in [
            (values[::-1], f"index of {name} differs"),
            (values.tolist()[1:], f"{name} has length 119"),
            ("absent", f"{name}.*'absent'"),
        ]:
            with pytest.raises(ValueError, match=message):
                study.cls(y, x, **extras | {name: wrong})
            with pytest.raises(ValueError, match=message):
                study.model(**{name: wrong})


def test_unknown_options(study):
    with pytest.raises(TypeError, match="grups"):
        study.model(grups="g")
    with pytest.raises(TypeError, match="cov_typ"):
        study.model().fit(cov_typ="model")
    for options in ({"missing": "skip"}, {"weights": "best"}):
        with pytest.raises(ValueError, match="not known"):
            study.model(**options)
    for options in ({"cov_type": "HC0"}, {"method": "simplex"}):
        with pytest.raises(ValueError, match="not known"):
            study.model().fit(**options)
    with pytest.raises(ValueError, match="cov_kwds has 'lags'"):
        study.model().fit(cov_kwds={"lags": 3})
    with pytest.raises(ValueError, match="never rows"):
        study.model(weights=np.ones(120))
    with pytest.raises(ValueError, match="response ~ regressors"):
        study.cls.from_formula("x + z", study.data)


def test_a_regressor_cannot_take_a_parameter_name():
    study = STUDIES["intraclass"]
    with pytest.raises(ValueError, match="named 'rho'"):
        study.model(study.data.assign(rho=study.data["z"]), "rho")


@pytest.mark.parametrize("name", ["panel", "intraclass"])
def test_lookalike_labels_warn(name):
    data = STUDIES[name].data.assign(g=lambda d: "g" + d["g"].astype(str))
    data.loc[0, "g"] = "G0 "
    with pytest.warns(cl.DataWarning, match="'G0 ', 'g0'") as caught:
        STUDIES[name].model(data)
    assert caught[0].filename.endswith("studies.py")


def test_unidentified_parameters():
    data = STUDIES["mvn"].data
    for cls in (cl.IntraclassPairwise, cl.PairwiseAR1):
        with pytest.raises(ValueError, match="cannot be identified"):
            cls(data["y"], groups=np.arange(120))
    with pytest.raises(ValueError, match="rho cannot be identified"):
        cl.IntraclassPairwise(data["y"], groups=np.zeros(120)).fit()
    with pytest.raises(ValueError, match="rho cannot be identified"):
        STUDIES["intraclass"].fit(right="C(g)")
    apart = data.assign(y=data["y"][:60], u=data["u"][60:])
    with pytest.raises(ValueError, match=r"'cov\(u,y\)' cannot be identified"):
        STUDIES["mvn"].model(apart)
    assert STUDIES["mvn"].fit(apart, cov_struct="exchangeable").converged
    with pytest.raises(ValueError, match=r"perfectly correlated.*\('v', 'y'\)"):
        STUDIES["mvn"].model(data.assign(v=2 * data["y"]))


def test_unbounded_margin_weights_are_refused():
    y = STUDIES["mvn"].data[["y", "u", "v"]]
    for cls in (cl.IntraclassPairwise, cl.PseudoLikelihoodMVN):
        assert cls(y, components="pairwise", margin_weight=1).fit().converged
        with pytest.raises(ValueError, match="unbounded.*at most 1"):
            cls(y, components="pairwise", margin_weight=1.01)
        with pytest.raises(ValueError, match="'pairwise' only"):
            cls(y, components="full_conditional", margin_weight=0.1)


def test_requests_that_cannot_fit_are_refused():
    y = np.random.default_rng(0).normal(size=1_000_000)
    with pytest.raises(ValueError, match="GB of memory.*smaller max_lag"):
        cl.PairwiseAR1(y, max_lag=len(y))
    with pytest.raises(ValueError, match="GB of memory.*IntraclassPairwise"):
        cl.PseudoLikelihoodMVN(y.reshape(10, -1))


def test_inputs_are_neither_changed_nor_followed(study):
    data = with_holes(study.data)
    results = study.fit(data, "center(x) + kind")
    pd.testing.assert_frame_equal(data, with_holes(study.data))
    before = results.resid, results.predict(study.data)
    data.loc[:, NUMBERS] = 0.0
    assert results.resid.equals(before[0])
    assert results.predict(study.data).equals(before[1])


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([[0, 120]], "between 0 and 119"),
        ([[3, 3]], "two different rows"),
        ([[0.5, 1]], "whole row positions"),
        ([0, 1], r"\(m, 2\) array"),
        ([[0, 119]], "different groups"),
    ],
)
@pytest.mark.parametrize("name", ["panel", "intraclass"])
def test_bad_pairs(name, pairs, message):
    with pytest.raises(ValueError, match=message):
        STUDIES[name].model(pairs=pairs)


def test_pairs_count_the_rows_as_given():
    study = STUDIES["series"]
    data, pairs = with_holes(study.data), np.column_stack([range(119), range(1, 120)])
    usable = data[["y", "z"]].notna().all(axis=1).to_numpy()
    renumbered = (np.cumsum(usable) - 1)[pairs[usable[pairs].all(1)]]
    expected = study.fit(data[usable], pairs=renumbered)
    assert_same_fit(study.fit(data, pairs=pairs), expected)
    assert_same_fit(study.fit(study.data, pairs=pairs, subset=usable), expected)


@pytest.mark.parametrize("right", ["local", "I(x - local / 2)", "table['z']", "matrix"])
def test_local_variables_follow_their_rows(engine, right):
    data = (
        with_holes(STUDIES["series"].data)
        .fillna({"z": 0})
        .sample(frac=1, random_state=0)
    )
    scope = {"local": data["z"], "table": data, "matrix": data[["z"]].to_numpy()}
    keep = data["x"] > 1
    model = STUDIES["series"].model(data, right, eval_env=scope, subset=keep)
    expected = data["x"] - data["z"] / 2 if "I(" in right else data["z"]
    assert_allclose(model.exog[:, 1], expected[keep])
    with pytest.raises(ValueError, match="index of local differs"):
        STUDIES["series"].model(
            data, "local", eval_env={"local": data["z"].sort_index()}
        )


def test_new_data_replace_a_local_variable(engine):
    fit = STUDIES["series"].fit(right="local", eval_env={"local": np.arange(120.0)})
    assert_allclose(fit.predict({"local": [0]}), fit.params["Intercept"])


def test_centring_one_term_leaves_a_lag_alone(engine):
    study, data = STUDIES["series"], with_holes(STUDIES["series"].data)
    plain, centred = (study.fit(data, f"x.shift(1) + {z}") for z in ("z", "center(z)"))
    assert_allclose(plain.params[1:], centred.params[1:], rtol=1e-7)


def test_text_columns_stay_text_in_expressions(engine):
    study = STUDIES["intraclass"]
    model = study.model(right="kind.map(dict(a=1, b=2, c=4))")
    assert_allclose(model.exog[:, 1], study.data["kind"].map({"a": 1, "b": 2, "c": 4}))
    assert len(study.model(right="I(kind > 'a')").exog_names) == 2
    doses = study.data.assign(dose=[f"{500 * int(x):,}" for x in study.data["x"] % 4])
    for right in ("dose", "Q('dose')", "(dose + x):z"):
        with pytest.warns(cl.DataWarning, match="numbers as text"):
            study.model(doses, right)
    assert len(study.model(doses, "C(dose)").exog_names) == 4


def test_ambiguous_labels_are_refused(study):
    fit = study.fit()
    renamed = fit.params.rename({fit.params.index[0]: "constant"})
    with pytest.raises(ValueError, match="names 'constant'"):
        fit.model.loglike(renamed[::-1])
    with pytest.raises(ValueError, match="Make it boolean"):
        study.model(subset=(study.data["x"] > 3).astype(int))


class IndependentNormals(cl.ComponentModel):
    def start_values(self):
        return dict.fromkeys(["b0", "b1", "b2"], 0.0) | {"log_sd": 0.0}

    def components(self, params, endog):
        errors = (endog - self.exog @ params[:3]) / np.exp(params[3])
        return -params[3] - errors**2 / 2


@pytest.mark.parametrize("form", FORMS)
def test_forms_for_a_subclass(engine, form):
    data = with_holes(STUDIES["intraclass"].data)
    model = IndependentNormals.from_formula("y ~ x + z", FORMS[form](data), groups="g")
    fit = pickle.loads(pickle.dumps(model)).fit(cov_type="cluster")
    built_in = STUDIES["intraclass"].model(data, components="independence")
    expected = built_in.fit(cov_type="cluster")
    assert_allclose(fit.params[:3], expected.params[:3], rtol=1e-7)
    assert_allclose(fit.bse[:3], expected.bse[:3], rtol=1e-6)
    assert (fit.nobs, fit.n_units) == (expected.nobs, expected.n_units)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda g: g.astype(str),
        lambda g: g.astype("category"),
        lambda g: g.astype("Int64"),
        lambda g: g.astype("int64[pyarrow]"),
        pl.from_pandas,
    ],
)
def test_group_labels_for_functions_and_wrapped_models(convert):
    data = STUDIES["intraclass"].data
    groups, y = convert(data["g"]), data["y"].to_numpy()
    built_in = STUDIES["intraclass"].model(right="1", components="independence")
    expected = built_in.fit(cov_type="cluster").bse.iloc[0]
    for model in (
        cl.CompositeLikelihood(lambda p: -((y - p[0]) ** 2), {"m": 0}, groups=groups),
        cl.IndependenceLikelihood(smf.ols("y ~ 1", data), groups=groups),
    ):
        assert_allclose(model.fit(cov_type="cluster").bse, expected, rtol=1e-6)
