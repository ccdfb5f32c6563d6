"""One small fit of every model, in each of its designs, all from one frame."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import linalg
from scipy.spatial.distance import cdist

import compositelik as cl

XY = ["east", "north"]
SITES = pd.DataFrame({"east": [0, 1, 3, 6, 8], "north": 0}, list("ABCDE"))


def frame():
    """144 rows that are at once 24 groups, one series and a 12 x 12 lattice."""
    rng, rows = np.random.default_rng(11), np.arange(144)
    data = pd.DataFrame({"g": rows // 6, "t": rows})
    data["north"], data["east"] = np.divmod(rows, 12)
    data["x"] = rng.integers(-32, 32, 144) / 16
    root = linalg.cholesky(np.exp(-cdist(data[XY], data[XY]) / 1.5), lower=True)
    shared = root @ rng.normal(size=144)
    for name in "yuvw":
        latent = shared + 0.3 * data["x"] + 0.7 * rng.normal(size=144)
        data[name] = np.round(64 * latent) / 64  # exact in float32
        data[f"{name}3"] = np.digitize(latent, [-0.5, 0.5])
        data[f"{name}2"] = 1 * (latent + rng.normal(size=144) > 0)
    effects = 0.5 * rng.normal(size=(2, 12))
    crossed = effects[0, data["north"]] + effects[1, data["east"]]
    data["count"] = rng.poisson(np.exp(1.5 + 0.7 * shared + 0.5 * crossed))
    # As years at sites on a line: the largest of storms that fade with distance.
    fading = np.abs(SITES["east"].to_numpy() - np.arange(-6, 16)[:, None]) / 2
    data[SITES.index] = (rng.gumbel(size=(144, 22, 1)) - fading).max(1)
    return data


def by_formula(cls, formula, **options):
    return lambda data: cls.from_formula(formula, data, **options)


def auto(formula, **options):
    def build(data):
        places = np.asarray(data[XY], dtype=float)
        adjacency = cdist(places, places) == 1
        return cl.AutoModel.from_formula(formula, data, adjacency=adjacency, **options)

    return build


def wrapped(data):
    y, x = (
        np.asarray(data["count"], float),
        sm.add_constant(np.asarray(data["x"], float)),
    )
    return cl.IndependenceLikelihood(sm.Poisson(y, x), groups=data["g"])


def function(data):
    y = np.asarray(data["y"], float)
    return cl.CompositeLikelihood(
        lambda p: -((y - p[0]) ** 2 / p[1] + np.log(p[1])) / 2,
        {"mean": 0.0, "variance": 1.0},
        bounds={"variance": (0, None)},
        groups=data["g"],
    )


MODELS = {
    "AR1": by_formula(cl.PairwiseAR1, "y ~ x", time="t"),
    "Intraclass": by_formula(cl.IntraclassPairwise, "y ~ x", groups="g"),
    "MVN": by_formula(cl.PseudoLikelihoodMVN, "y + u + v ~ x"),
    "Ordinal, groups": by_formula(cl.PairwiseOrdinal, "y3 ~ x", groups="g"),
    "Ordinal, outcomes": by_formula(cl.PairwiseOrdinal, "y3 + u3 + v2 ~ x"),
    "Ordinal, field": by_formula(
        cl.PairwiseOrdinal, "y3 ~ x", coords=XY, cov_struct=cl.Exponential(nugget=0.4)
    ),
    "GLMM, groups": by_formula(cl.PairwiseGLMM, "count ~ x", groups="g"),
    "GLMM, series": by_formula(cl.PairwiseGLMM, "count ~ x", time="t"),
    "GLMM, crossed": by_formula(cl.PairwiseGLMM, "count ~ x", groups=XY),
    "Factor": lambda data: cl.PairwiseFactor(data, {"f": ["y3", "u3", "v3", "w2"]}),
    "Field": by_formula(cl.GaussianField, "u ~ x", coords=XY, neighbors=6),
    "Auto-normal": auto("y ~ x"),
    "Autologistic": auto("y2 ~ x", family=sm.families.Binomial()),
    "Graphical": lambda data: cl.GraphicalModel(data[["y2", "u2", "v2"]]),
    "MaxStable": lambda data: cl.MaxStable(data[SITES.index], SITES, coords=XY),
    "Independence": wrapped,
    "Function": function,
}
