"""MaxStable: speed beside SpatialExtremes, memory at scale, and coverage.

Usage: python benchmarks/extremes.py speed | scale | coverage [samples] [pattern]

Everything runs on one thread. The rainfall data are read from the folder that
COMPOSITELIK_PEER_CASES names, and SpatialExtremes is included if Rscript is on the
PATH. Other data come from the library's simulator, which tests/test_maxstable.py
checks against closed forms and against maxima of storms built by definition.
"""

import os
import re
import resource
import shutil
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from interval_coverage import span
from scipy import stats
from speed import report, seconds
from threadpoolctl import threadpool_limits

import compositelik as cl

PEER = """
suppressMessages(library(SpatialExtremes))
files <- commandArgs(TRUE)
data <- as.matrix(read.csv(files[1]))
coord <- as.matrix(read.csv(files[2])[, c("x", "y")])
colnames(coord) <- c("lon", "lat")
run <- function() system.time(fit <<- fitmaxstab(data, coord, %s))[["elapsed"]]
time <- run()
if (time < 3) time <- min(time, run(), run())
cat(time, format(fit$logLik, digits = 14))
"""
FRECHET, SURFACES = {"margins": "frechet"}, {"loc": "x + y", "scale": "x + y"}
PEER_SURFACES = "loc ~ lon + lat, scale ~ lon + lat, shape ~ 1"
RAINFALL = [
    ("smith", FRECHET, "'gauss'"),
    ("schlather", FRECHET, "'powexp', nugget = 0"),
    ("brown_resnick", FRECHET, "'brown'"),
    ("extremal_t", FRECHET, "'tpowexp', nugget = 0"),
    ("schlather", SURFACES, f"'powexp', {PEER_SURFACES}, nugget = 0"),
]
DEPENDENCE = {
    "smith": [400, 100, 250],
    "schlather": [30, 1],
    "brown_resnick": [30, 1],
    "extremal_t": [60, 1, 3],
}


def draw(rng, process, n=30, years=50, shape=0.15, gaps=False, rest=None, **options):
    """A model on simulated maxima in a square of side 100, and the truth."""
    sites = pd.DataFrame(rng.uniform(0, 100, (n, 2)), columns=["x", "y"])
    truth, blank = rest or DEPENDENCE[process], 1 / rng.exponential(size=(years, n))
    if "margins" not in options:
        options |= {"loc": "x + y", "scale": "x"}
        truth = [25, 0.06, -0.1, 8, 0.03, shape, *truth]
    if gaps:  # each record lacks up to half of the years, at one end
        late = np.arange(years)[:, None] < rng.integers(years // 2, size=n)
        blank[np.where(np.arange(n) % 2, late, late[::-1])] = np.nan
    build = partial(cl.MaxStable, coords=["x", "y"], process=process, **options)
    return build(build(blank, sites).simulate(truth, rng=rng), sites), np.array(
        truth, float
    )


BROWN, STUDENT = (partial(draw, process=p) for p in ("brown_resnick", "extremal_t"))
# Name, the least coverage that is promised, and the design.
DESIGNS = [
    *((f"{name}, GEV", 92, partial(draw, process=name)) for name in DEPENDENCE),
    *((f"{p}, Fréchet", 92, partial(draw, process=p, **FRECHET)) for p in DEPENDENCE),
    ("brown_resnick, shape -0.2", 92, partial(BROWN, shape=-0.2)),
    ("brown_resnick, shape 0.4", 92, partial(BROWN, shape=0.4)),
    ("brown_resnick, range 150", 92, partial(BROWN, rest=[150, 1])),
    ("brown_resnick, range 8", 92, partial(BROWN, rest=[8, 0.7])),
    ("brown_resnick, staggered", 92, partial(BROWN, gaps=True)),
    ("brown_resnick, 5 neighbors", 92, partial(BROWN, neighbors=5)),
    ("brown_resnick, 20 years", None, partial(BROWN, years=20)),
    ("extremal_t, range 300, df 5", 92, partial(STUDENT, rest=[300, 0.7, 5])),
]


def peer(call, *files):
    script = (PEER % call).strip().replace("\n", ";")
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output(["Rscript", "-e", script, *files], env=one_thread)
    return map(float, output.split()[-2:])


def fitted(data, sites, process, options):
    fit = cl.MaxStable(data, sites, coords=["x", "y"], process=process, **options).fit()
    return fit.llf, fit.bse


def speed():
    if "COMPOSITELIK_PEER_CASES" not in os.environ:
        print("The rainfall fits are left out: COMPOSITELIK_PEER_CASES is not set.")
        return
    folder = Path(os.environ["COMPOSITELIK_PEER_CASES"])
    sites = pd.read_csv(places := folder / "rainfall_sites.csv", index_col="site")
    print("| Work | compositelik, ms | Peer | Peer, ms | Peer / ours |")
    print("|---|---|---|---|---|")
    times, gains = [], []
    for process, options, call in RAINFALL:
        path = folder / f"rainfall{'_frechet' * (options is FRECHET)}.csv"
        work = partial(fitted, pd.read_csv(path), sites, process, options)
        ours, has_peer = seconds(work), shutil.which("Rscript")
        theirs, llf = peer(call, path, places) if has_peer else (None, np.nan)
        label = f"Rainfall, {process}{', GEV surfaces' * (options is SURFACES)}"
        report(label, ours, "SpatialExtremes", theirs)
        times.append((ours, theirs or 0))
        gains.append(f"{work()[0] - llf:.4f}")
    ours, theirs = np.sum(times, axis=0)
    report("All five", ours, "SpatialExtremes", theirs or None)
    print(f"\nLog-likelihood less the peer's: {', '.join(gains)}")


def scale():
    start, rng = time.process_time(), np.random.default_rng(0)
    model, truth = BROWN(rng, n=1000, years=100, neighbors=20)
    middle, fit = time.process_time(), model.fit()
    largest = np.abs((fit.params - truth) / fit.bse).max()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"1,000 sites by 100 years, 20 neighbors: simulation {middle - start:.1f} s, "
        f"fit with errors {time.process_time() - middle:.1f} s (largest |z| "
        f"{largest:.1f}), peak of the whole process {peak:.2f} GB"
    )


def covered(design, rng):
    """Hits of the margins, the dependence, the 100-year level and the coefficient."""
    model, truth = design(rng)
    with warnings.catch_warnings(record=True, action="always") as seen:
        fit = model.fit()
    lower, upper = fit.conf_int().to_numpy().T
    hits, k = (lower <= truth) & (truth <= upper), 6 * (len(truth) > 6)
    level = []
    if k:
        x, y = np.array([[50.0, 10.0], [50.0, 90.0]])
        loc, spread = truth[0] + truth[1] * x + truth[2] * y, truth[3] + truth[4] * x
        true = stats.genextreme.isf(0.01, -truth[5], loc, spread)
        table = fit.return_level(100, {"x": x, "y": y})
        level = (table["lower"] <= true) & (true <= table["upper"])
    true = model._process.coefficient(truth[k:], model._process.along(np.array([20.0])))
    table = fit.extremal_coefficient(20)
    pair = (table["lower"] <= true) & (true <= table["upper"])
    return hits[:k], hits[k:], level, pair, [bool(seen)]


def coverage(samples=1000, pattern=""):
    """A withheld interval is a miss."""
    kinds = "Margins | Dependence | 100-year level | Extremal coefficient | Warned"
    print(f"| Design | At least | {kinds} |\n{'|---' * 7}|")
    for name, least, design in DESIGNS:
        if re.search(pattern, name):
            rng = np.random.default_rng(3)
            runs = [covered(design, rng) for _ in range(int(samples))]
            rates = [100 * np.mean(kind, axis=0) for kind in zip(*runs, strict=True)]
            cells = map(span, rates)
            print(f"| {name} | {least or ''} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job, *arguments = sys.argv[1:] or ["speed"]
    with threadpool_limits(1):
        {"speed": speed, "scale": scale, "coverage": coverage}[job](*arguments)
