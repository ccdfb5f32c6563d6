"""Coverage of default 95% intervals.

Usage: python benchmarks/interval_coverage.py [samples] [pattern in a design's name]
"""

import re
import sys
import warnings
from functools import partial

import auto_designs
import field_designs
import graphical
import latent_designs
import numpy as np
from designs import VERY_UNEQUAL, clusters, outcomes, series
from joblib import Parallel, delayed

# Name, the least coverage that is promised, and the design.
DESIGNS = [
    ("Intraclass, 10 clusters of 5", 90, partial(clusters, sizes=[5] * 10)),
    (
        "Intraclass, 10 of 5, cluster-level regressor",
        90,
        partial(clusters, sizes=[5] * 10, between=True),
    ),
    ("Intraclass, 20 of 5", 92, partial(clusters, sizes=[5] * 20)),
    (
        "Intraclass, 20 of 5, cluster-level regressor",
        92,
        partial(clusters, sizes=[5] * 20, between=True),
    ),
    ("Intraclass, 20 of 1 to 116", 92, partial(clusters, sizes=VERY_UNEQUAL)),
    (
        "Intraclass, 20 of 1 to 116, rho 0.1",
        92,
        partial(clusters, sizes=VERY_UNEQUAL, rho=0.1),
    ),
    (
        "Intraclass, 20 of 1 to 116, rho 0",
        92,
        partial(clusters, sizes=VERY_UNEQUAL, rho=0.0),
    ),
    (
        "Intraclass, 20 of 1 to 116, rho 0.8",
        92,
        partial(clusters, sizes=VERY_UNEQUAL, rho=0.8),
    ),
    ("Intraclass, 50 of 5", 93, partial(clusters, sizes=[5] * 50)),
    (
        "Intraclass, 60 of 1 to 116, rho 0.1",
        93,
        partial(clusters, sizes=VERY_UNEQUAL * 3, rho=0.1),
    ),
    ("Intraclass, 200 of 5, t8", 92, partial(clusters, sizes=[5] * 200, heavy=True)),
    ("AR(1), T = 200, a = 0", 93, partial(series, a=0.0)),
    ("AR(1), T = 200, a = -0.5", 93, partial(series, a=-0.5)),
    ("AR(1), T = 200, a = 0.7", 93, partial(series, a=0.7)),
    ("AR(1), T = 200, a = 0.7, trend", 93, partial(series, a=0.7, trend=True)),
    ("AR(1), T = 200, a = 0.7, 25% gaps", 93, partial(series, a=0.7, gaps=0.25)),
    ("AR(1), T = 200, a = 0.7, 3 lags", 93, partial(series, a=0.7, max_lag=3)),
    ("AR(1), T = 200, a = 0.9", None, partial(series, a=0.9)),
    ("AR(1), T = 200, a = 0.9, trend", None, partial(series, a=0.9, trend=True)),
    ("AR(1), T = 200, a = 0.55, t8", 92, partial(series, a=0.55, errors="t8")),
    ("AR(1), T = 200, a = 0.55, ARCH", 92, partial(series, a=0.55, errors="arch")),
    ("AR(1), 10 series of 8, a = 0.7", 90, partial(series, n=8, panels=10, a=0.7)),
    ("AR(1), 20 series of 8, a = 0.7", 92, partial(series, n=8, panels=20, a=0.7)),
    ("AR(1), 50 series of 8, a = 0.7", 93, partial(series, n=8, panels=50, a=0.7)),
    ("AR(1), 50 series of 8, a = 0.9", None, partial(series, n=8, panels=50, a=0.9)),
    ("MVN, 10 rows of 3", 90, partial(outcomes, n=10)),
    ("MVN, 20 rows of 3", 92, partial(outcomes, n=20)),
    ("MVN, 20 rows of 3, regressor", 92, partial(outcomes, n=20, slope=True)),
    (
        "MVN, 20 rows of 4, exchangeable",
        92,
        partial(outcomes, n=20, q=4, cov_struct="exchangeable"),
    ),
    (
        "MVN, 20 rows of 4, AR(1) 0.7",
        92,
        partial(outcomes, n=20, q=4, rho=0.7, cov_struct="ar1"),
    ),
    (
        "MVN, 50 rows of 4, Toeplitz 0.7",
        93,
        partial(outcomes, n=50, q=4, rho=0.7, cov_struct="toeplitz"),
    ),
    ("MVN, 50 rows of 3", 93, partial(outcomes, n=50)),
    ("MVN, 50 rows of 3, 20% missing", 93, partial(outcomes, n=50, missing=0.2)),
    ("MVN, 200 rows of 3, t8", 92, partial(outcomes, n=200, heavy=True)),
    *latent_designs.DESIGNS,
    *field_designs.DESIGNS,
    *auto_designs.DESIGNS,
    *graphical.DESIGNS,
]


KINDS = {
    "variances": ("sigma2", "var(", "precision("),
    "correlations": (
        "rho",
        "ar.L1",
        "corr(",
        "share(",
        "range",
        "nugget",
        "smooth",
        "edge(",
        "interaction",
    ),
    "coefficients": ("",),
}


def covered(design, rng):
    """Whether each interval holds the truth, by kind; a withheld one does not."""
    model, truth = design(rng)
    if len(truth) != len(model.param_names):  # a level of the response never occurred
        return covered(design, rng)
    results = model.fit()
    lower, upper = np.asarray(results.conf_int()).T
    hits = (lower <= truth) & (truth <= upper)
    found = {"coefficients": [], "variances": [], "correlations": []}
    for name, hit in zip(model.param_names, hits, strict=True):
        if not name.startswith("cov("):
            found[next(k for k in KINDS if name.startswith(KINDS[k]))].append(hit)
    if any(name.startswith("cov(") for name in model.param_names):
        table, rho = results.correlation_table(), truth[-2]
        found["correlations"] = list((table["lower"] < rho) & (rho < table["upper"]))
    return found


def study(design, samples, seed=0):
    """Coverage in percent of each parameter, by kind."""
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore"):
        runs = [covered(design, rng) for _ in range(samples)]
    return {kind: 100 * np.mean([run[kind] for run in runs], 0) for kind in runs[0]}


def span(values):
    ends = np.sort(values)[[0, -1]] if len(values) else []
    return " to ".join(dict.fromkeys(f"{end:.1f}" for end in ends))


if __name__ == "__main__":
    samples = int(sys.argv[1]) if sys.argv[1:] else 10_000
    chosen = [each for each in DESIGNS if re.search("".join(sys.argv[2:]), each[0])]
    studies = Parallel(-1, return_as="generator")(
        delayed(study)(design, samples) for _, _, design in chosen
    )
    print("| Design | At least | Coefficients | Variances | Correlations |")
    print("|---|---|---|---|---|")
    for (name, least, _), found in zip(chosen, studies, strict=True):
        cells = [name, str(least or ""), *map(span, found.values())]
        print("| " + " | ".join(cells) + " |", flush=True)
