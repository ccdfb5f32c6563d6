"""One small data set for each core model, as a frame with a formula."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import compositelik as cl


@dataclass
class Study:
    cls: type
    responses: list
    data: pd.DataFrame
    options: dict = field(default_factory=dict)

    def model(self, data=None, right="x + z", **options):
        formula = f"{' + '.join(self.responses)} ~ {right}"
        data = self.data if data is None else data
        return self.cls.from_formula(formula, data, **self.options | options)

    def fit(self, data=None, right="x + z", **options):
        return self.model(data, right, **options).fit()

    def arrays(self, convert=np.asarray, **options):
        data = self.data.assign(Intercept=1.0)
        extras = {name: convert(data[column]) for name, column in self.options.items()}
        exog = convert(data[["Intercept", "x", "z"]])
        return self.cls(convert(data[self.responses]), exog, **extras | options)


def frame():
    """Every number is exact in float32, and x is whole."""
    rng, n = np.random.default_rng(5), 120
    g = np.sort(rng.integers(24, size=n))
    data = pd.DataFrame({"g": g, "t": np.cumsum(rng.choice([1, 1, 1, 2], n))})
    data["x"], data["z"] = rng.integers(9, size=n) * 1.0, rng.normal(size=n)
    data["kind"] = rng.choice(["a", "b", "c"], n)
    shared = rng.normal(size=24)[g] + 0.5 * data["x"]
    for name in ("y", "u", "v"):
        data[name] = shared + rng.normal(size=n)
    return data.assign(**{c: np.round(64 * data[c]) / 64 for c in "zyuv"})


STUDIES = {
    "series": Study(cl.PairwiseAR1, ["y"], frame(), {"time": "t"}),
    "panel": Study(cl.PairwiseAR1, ["y"], frame(), {"time": "t", "groups": "g"}),
    "intraclass": Study(cl.IntraclassPairwise, ["y"], frame(), {"groups": "g"}),
    "mvn": Study(cl.PseudoLikelihoodMVN, ["y", "u", "v"], frame()),
}


def assert_same_fit(one, other, rtol=1e-7):
    assert_allclose(np.asarray(one.params), np.asarray(other.params), rtol=rtol)
    assert_allclose(np.asarray(one.bse), np.asarray(other.bse), rtol=rtol)
    assert_allclose(np.asarray(one.conf_int()), np.asarray(other.conf_int()), rtol=rtol)
    assert_allclose([one.llf, one.aic], [other.llf, other.aic], rtol=rtol)
    assert_allclose(np.asarray(one.mle.params), np.asarray(other.mle.params), rtol=rtol)
    assert (one.nobs, one.n_units) == (other.nobs, other.n_units)
