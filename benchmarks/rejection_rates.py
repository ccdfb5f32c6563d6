"""Rejection rates of true nulls.

Usage: python benchmarks/rejection_rates.py joint|tails [samples]
"""

import sys
import warnings
from functools import partial

import numpy as np
from designs import VERY_UNEQUAL, clusters, outcomes, series
from joblib import Parallel, delayed
from scipy import stats

import compositelik as cl

ADJUSTMENTS = [
    "weighted_chi2",
    "satterthwaite",
    "first_moment",
    "chandler_bate",
    "pace_salvan_sartori",
    "none",
]
FIFTY = partial(clusters, sizes=[5] * 50)
# Name, design, and the two tested parameters.
JOINT = [
    ("Intraclass, 50 of 5", FIFTY, ["const", "x1"]),
    ("Intraclass, 50 of 5", FIFTY, ["x1", "rho"]),
    ("Intraclass, 50 of 5", FIFTY, ["sigma2", "rho"]),
    (
        "Intraclass, 60 of 1 to 116",
        partial(clusters, sizes=VERY_UNEQUAL * 3),
        ["const", "rho"],
    ),
    ("Intraclass, 20 of 5", partial(clusters, sizes=[5] * 20), ["x1", "rho"]),
    ("AR(1), T = 200, a = 0.55", partial(series, a=0.55), ["const", "x1"]),
    ("AR(1), T = 200, a = 0.7", partial(series, a=0.7), ["const", "ar.L1"]),
    ("AR(1), T = 200, a = 0.55", partial(series, a=0.55), ["ar.L1", "sigma2"]),
    ("MVN, 50 rows of 3", partial(outcomes, n=50), ["y1.const", "y2.const"]),
    ("MVN, 50 rows of 3", partial(outcomes, n=50), ["cov(y2,y1)", "cov(y3,y1)"]),
    ("MVN, 50 rows of 3", partial(outcomes, n=50), ["y1.const", "var(y2)"]),
]


def joint_sizes(design, tested, samples):
    """Percent rejected at 5%: each adjustment, then the score and Wald tests."""
    rng, rejected = np.random.default_rng(0), []
    for _ in range(samples):
        model, truth = design(rng)
        fit, null = model.fit(), {n: truth[model.param_names.index(n)] for n in tested}
        tests = [fit.lr_test(null, each) for each in ADJUSTMENTS]
        tests += [fit.score_test(null), fit.wald_test(null)]
        rejected.append([test.pvalue < 0.05 for test in tests])
    return 100 * np.mean(rejected, 0)


def template(cls, *shape):
    return cls(np.random.default_rng(0).normal(size=shape))


SYMMETRIC = {"const": 0, "sigma2": 1}
# Name, model, truth, the tested parameter, and constraints.
TAILS = [
    (
        "Intraclass rho = 0.5, 5 of 5",
        template(cl.IntraclassPairwise, 5, 5),
        [0, 1, 0.5],
        "rho",
        None,
    ),
    (
        "Intraclass rho = 0.5, 10 of 5",
        template(cl.IntraclassPairwise, 10, 5),
        [0, 1, 0.5],
        "rho",
        None,
    ),
    (
        "Intraclass rho = 0.5, 20 of 5",
        template(cl.IntraclassPairwise, 20, 5),
        [0, 1, 0.5],
        "rho",
        None,
    ),
    (
        "Intraclass sigma2, 20 of 5",
        template(cl.IntraclassPairwise, 20, 5),
        [0, 1, 0.5],
        "sigma2",
        None,
    ),
    (
        "AR(1) a = 0.55, T = 20, with a mean",
        template(cl.PairwiseAR1, 20),
        [0, 0.55, 1],
        "ar.L1",
        None,
    ),
    (
        "AR(1) a = 0.9, T = 20, with a mean",
        template(cl.PairwiseAR1, 20),
        [0, 0.9, 1],
        "ar.L1",
        None,
    ),
    (
        "AR(1) a = 0.55, T = 100, with a mean",
        template(cl.PairwiseAR1, 100),
        [0, 0.55, 1],
        "ar.L1",
        None,
    ),
    (
        "Symmetric normal rho = 0, 20 of 10",
        template(cl.IntraclassPairwise, 20, 10),
        [0, 1, 0],
        "rho",
        SYMMETRIC,
    ),
]


def tail_errors(model, truth, name, constraints, samples):
    """Percent in each 2.5% tail: default, expansion, first order, and plain Wald."""
    value, routes, lower = truth[model.param_names.index(name)], set(), []
    for y in np.moveaxis(model.simulate(truth, samples, rng=1), -1, 0):
        with warnings.catch_warnings(action="ignore"):
            fit = type(model)(y).fit(
                constraints=constraints,
                cov_type="cluster" if model.n_units > 1 else None,
            )
        test = fit.signed_root_test(name, value, alternative="smaller")
        wald = stats.norm.cdf(fit.t_test({name: value}).statistic[0])
        roots = stats.norm.cdf([test.statistic, test.r / np.sqrt(test.scale)])
        lower.append([test.pvalue, *roots, wald])
        routes.add(test.method)
    rates = (
        100 * np.mean(np.array(lower) <= 0.025, 0),
        100 * np.mean(np.array(lower) > 0.975, 0),
    )
    return np.transpose(rates), sorted(routes)


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    samples = int(sys.argv[2]) if sys.argv[2:] else 4000
    run = Parallel(-1, return_as="generator")
    if sys.argv[1] == "joint":
        header = ["Weighted", "Satt.", "First", "CB", "PSS", "Raw", "Score", "Wald"]
        row("Design", "Tested", *header)
        row(*["---"] * 10)
        found = run(delayed(joint_sizes)(*case[1:], samples) for case in JOINT)
        for (name, _, tested), sizes in zip(JOINT, found, strict=True):
            row(name, ", ".join(tested), *(f"{size:.1f}" for size in sizes))
    else:
        row("Design", "Route", "Default", "Expansion", "First order", "Wald")
        row(*["---"] * 6)
        found = run(delayed(tail_errors)(*case[1:], samples) for case in TAILS)
        for (name, *_), (rates, routes) in zip(TAILS, found, strict=True):
            row(name, ", ".join(routes), *(f"{a:.1f} / {b:.1f}" for a, b in rates))
