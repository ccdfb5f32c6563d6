"""Time from the call to standard errors, beside each peer: python benchmarks/speed.py.

Everything runs on one thread. lme4 is included if Rscript is on the PATH.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import designs
import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.signal import lfilter
from statsmodels.tsa.api import ARIMA, AutoReg
from threadpoolctl import threadpool_limits

import compositelik as cl

FORMULA = "y ~ x1 + x2 + x3 + x4 + x5"
LME4 = """
suppressMessages(library(lme4))
data <- read.csv(commandArgs(TRUE)[1])
run <- function() vcov(%s)
cat(median(replicate(3, system.time(run())[["elapsed"]])))
"""


def seconds(work, budget=1.5):
    """The median time of as many calls as fit in the budget."""
    times = []
    while sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def lme4_seconds(call, data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        data.to_csv(path, index=False)
        one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        command = ["Rscript", "-e", (LME4 % call).strip().replace("\n", ";"), path]
        return float(subprocess.check_output(command, env=one_thread))


def report(work, ours, peer="", theirs=None):
    ratio = "|" if theirs is None else f"{1000 * theirs:,.2f} | {theirs / ours:.2f}"
    print(f"| {work} | {1000 * ours:,.2f} | {peer} | {ratio} |", flush=True)


def clustered(rng, sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    data = pd.DataFrame(rng.normal(size=(len(groups), 5))).add_prefix("x")
    data = data.rename(columns={"x0": "x5"})
    errors = rng.normal(0, 0.5**0.5, len(sizes))[groups] + rng.normal(size=len(groups))
    return data.assign(y=data.sum(axis=1) + errors, g=groups)


def series(rng):
    y = 1 + lfilter([1], [1, -0.6], rng.normal(size=100_000))
    ours = seconds(lambda: cl.PairwiseAR1(y).fit().bse)
    work = "AR(1), T = 100,000"
    report(work, ours, "AutoReg", seconds(lambda: AutoReg(y, 1).fit().bse))
    report(work, ours, "ARIMA", seconds(lambda: ARIMA(y, order=(1, 0, 0)).fit().bse))
    report(
        work + ", with summary()",
        seconds(lambda: str(cl.PairwiseAR1(y).fit().summary())),
        "ARIMA",
        seconds(lambda: str(ARIMA(y, order=(1, 0, 0)).fit().summary())),
    )


def clusters(rng):
    def fit(data):
        return cl.IntraclassPairwise.from_formula(FORMULA, data, groups="g").fit()

    def gee():
        structure = sm.cov_struct.Exchangeable()
        return smf.gee(FORMULA, "g", data, cov_struct=structure).fit().bse

    def mixed():
        return str(smf.mixedlm(FORMULA, data, groups="g").fit(reml=False).summary())

    data, work = clustered(rng, [10] * 20_000), "20,000 clusters of 10, formula"
    ours = seconds(lambda: fit(data).bse)
    report(work, ours, "GEE", seconds(gee))
    if shutil.which("Rscript"):
        call = f"lmer({FORMULA} + (1 | g), data, REML = FALSE)"
        report(work, ours, "lme4", lme4_seconds(call, data))
    ours = seconds(lambda: str(fit(data).summary()))
    report(work + ", with summary()", ours, "MixedLM", seconds(mixed))
    lopsided = clustered(rng, [100_000] + [10] * 10_000)
    report(
        "One cluster of 100,000 and 10,000 of 10", seconds(lambda: fit(lopsided).bse)
    )


def small(rng):
    data = clustered(rng, [5] * 20)
    y, x = data["y"].to_numpy(), sm.add_constant(data[["x1"]].to_numpy())
    groups = data["g"].to_numpy()
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    report(
        "20 clusters of 5, arrays",
        seconds(lambda: cl.IntraclassPairwise(y, x, groups=groups).fit().bse),
        "OLS, cluster errors",
        seconds(lambda: sm.OLS(y, x).fit(**robust).bse),
    )
    report(
        "20 clusters of 5, formula",
        seconds(
            lambda: (
                cl.IntraclassPairwise.from_formula("y ~ x1", data, groups="g").fit().bse
            )
        ),
        "OLS, cluster errors",
        seconds(lambda: smf.ols("y ~ x1", data).fit(**robust).bse),
    )
    y, x = (
        lfilter([1], [1, -0.6], rng.normal(size=200)),
        sm.add_constant(rng.normal(size=200)),
    )
    report(
        "A series of 200, arrays",
        seconds(lambda: cl.PairwiseAR1(y, x).fit().bse),
        "OLS, HAC errors",
        seconds(lambda: sm.OLS(y, x).fit(cov_type="HAC", cov_kwds={"maxlags": 4}).bse),
    )


def inference(rng):
    """Each call's time as a multiple of one fit, from arrays to standard errors."""
    for name, draw in [
        ("20 clusters of 5", partial(designs.clusters, sizes=[5] * 20)),
        ("20,000 clusters of 10", partial(designs.clusters, sizes=[10] * 20_000)),
        ("A series of 200", designs.series),
        ("A series of 100,000", partial(designs.series, n=100_000)),
        ("MVN, 50 x 3", partial(designs.outcomes, n=50)),
    ]:
        model, _ = draw(rng)
        fit, names = model.fit(), model.param_names
        once = seconds(lambda m=model: m._with_endog(m.endog).fit().bse, 0.5)
        null = names[-1], fit.params[-1] + 2 * fit.bse[-1]
        for call, work, count in [
            ("ratio test", partial(fit.lr_test, dict([null])), 1),
            (
                "one profile interval",
                partial(fit.conf_int, method="profile"),
                len(names),
            ),
            ("expansion", partial(fit.signed_root_test, *null, "expansion"), 1),
        ]:
            report(f"{name}, {call}", seconds(work, 0.5) / count, "one fit", once)


def wide(rng):
    y = rng.normal(size=(10_000, 200)) + rng.normal(size=(10_000, 1))
    gappy = np.where(rng.random(y.shape) < 0.1, np.nan, y)
    for name, data in [("complete", y), ("10% missing", gappy)]:

        def work(data=data):
            return cl.PseudoLikelihoodMVN(data).fit().bse

        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1] / 2**20
        tracemalloc.stop()
        report(
            f"Unstructured MVN, 10,000 x 200, {name} (peak {peak:.0f} MB)",
            seconds(work),
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Work | compositelik, ms | Peer | Peer, ms | Peer / ours |")
    print("|---|---|---|---|---|")
    with threadpool_limits(1):
        for job in (series, clusters, small, wide, inference):
            if job.__name__ in (sys.argv[1:] or [job.__name__]):
                job(np.random.default_rng(0))
