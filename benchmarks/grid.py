"""Every model through every interface, at three sizes, and then beside its peers.

Usage: python benchmarks/grid.py [pattern in a model's name]

The data have text labels, dates, very unequal groups, eight regressors and, where the
model allows it, 30% missing responses. Times are CPU milliseconds on one thread. An
empty cell is a method that the model lacks, or a replicated one at the larger sizes.
"""

import re
import subprocess
import sys
import time
import tracemalloc
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from field_designs import large_field
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

import compositelik as cl

REGRESSORS = [f"x{j}" for j in range(8)]
RIGHT = " + ".join(REGRESSORS)
CUTS = [-1.0, -0.2, 0.4, 1.1]


def frame(rng, n):
    data = pd.DataFrame(rng.normal(size=(n, 8)), columns=REGRESSORS)
    sizes = np.resize([1, 2, 3, 2, 5, 1, 8, 4, 3, 21], n)
    codes = np.repeat(np.arange(n), sizes)[:n]
    data["group"] = np.char.add("unit ", codes.astype(str))
    data["date"] = pd.date_range("2000", periods=n, freq="h")
    mean = 0.2 * data[REGRESSORS].sum(axis=1)
    serial = 0.8 * lfilter([1], [1, -0.6], rng.normal(size=n))
    shared = 0.7 * rng.normal(size=n)[codes]
    cells = int(2 ** np.ceil(np.log2(3 * np.sqrt(n))))
    spatial, data[["east", "north"]] = large_field(rng, n, 0.06, 0.2, cells)
    responses = {
        "serial": mean + serial,
        "grouped": mean + shared + 0.7 * rng.normal(size=n),
        "spatial": mean + spatial,
        "count": rng.poisson(np.exp(mean + shared)),
        "serial_count": rng.poisson(np.exp(1 + mean + 0.7 * serial)),
    }
    responses["level"] = np.digitize(responses["grouped"], CUTS)
    common = rng.normal(size=n)
    for j in range(8):
        responses[f"y{j}"] = mean + 0.7 * (common + rng.normal(size=n))
        responses[f"item{j}"] = np.digitize(responses[f"y{j}"] - mean, CUTS)
    table = pd.DataFrame(responses).mask(rng.uniform(size=(n, len(responses))) < 0.3)
    binary = {f"b{j}": 1.0 * (common + 2 * rng.normal(size=n) > 0) for j in range(12)}
    nodes = pd.DataFrame(binary).mask(rng.uniform(size=(n, 12)) < 0.3)
    return pd.concat([data, table, nodes], axis=1)


def regression(cls, left, **options):
    """From data, a model by arrays and one by formula."""

    def builders(data):
        arrays = {k: data[v].to_numpy() for k, v in options.items()}
        y, x = data[left].to_numpy(), sm.add_constant(data[REGRESSORS].to_numpy())
        formula = f"{' + '.join(left)} ~ {RIGHT}"
        return partial(cls, y, x, **arrays), partial(
            cls.from_formula, formula, data, **options
        )

    return builders


def lattice(data):
    side = int(np.sqrt(len(data)))
    cells, adjacency = data[: side**2], cl.grid_adjacency((side, side))
    options = {"adjacency": adjacency, "family": sm.families.Binomial()}
    x = sm.add_constant(cells[REGRESSORS].to_numpy())
    y = cl.AutoModel(cells["b0"] == 1, x, **options).simulate(
        [-1, *[0.2] * 8, 0.5], rng=0
    )
    by_formula = partial(
        cl.AutoModel.from_formula, f"y ~ {RIGHT}", cells.assign(y=y), **options
    )
    return partial(cl.AutoModel, y, x, **options), by_formula


def extremes(data):
    rng, n = np.random.default_rng(0), 30
    sites = pd.DataFrame(rng.uniform(0, 100, (n, 2)), columns=["x", "y"])
    build = partial(cl.MaxStable, sites=sites, coords=["x", "y"], loc="x + y")
    blank = pd.DataFrame(rng.gumbel(size=(len(data) // 20, n)))
    y = build(blank).simulate([20, 0.05, 0, 5, 0.1, 30, 1], rng=rng)
    return partial(build, pd.DataFrame(y).mask(rng.uniform(size=y.shape) < 0.3)), None


def wrapped(data):
    rows = data.dropna(subset="count")
    inner = partial(sm.Poisson.from_formula, f"count ~ {RIGHT}", rows)
    return None, lambda: cl.IndependenceLikelihood(inner(), groups=rows["group"])


def numbered(stem, count):
    return [f"{stem}{j}" for j in range(count)]


# The usual number of rows, and the builders. "Small" is 600 rows.
MODELS = {
    "AR1": (20_000, regression(cl.PairwiseAR1, ["serial"], time="date")),
    "Intraclass": (
        20_000,
        regression(cl.IntraclassPairwise, ["grouped"], groups="group"),
    ),
    "MVN, 5 outcomes": (5000, regression(cl.PseudoLikelihoodMVN, numbered("y", 5))),
    "Ordinal, groups": (
        5000,
        regression(cl.PairwiseOrdinal, ["level"], groups="group"),
    ),
    "Ordinal, 4 outcomes": (5000, regression(cl.PairwiseOrdinal, numbered("item", 4))),
    "GLMM, groups": (5000, regression(cl.PairwiseGLMM, ["count"], groups="group")),
    "GLMM, series": (5000, regression(cl.PairwiseGLMM, ["serial_count"], time="date")),
    "Factor, 8 items": (
        5000,
        lambda d: (partial(cl.PairwiseFactor, d, {"f": numbered("item", 8)}), None),
    ),
    "Field": (
        5000,
        regression(cl.GaussianField, ["spatial"], coords=["east", "north"]),
    ),
    "Autologistic": (10_000, lattice),
    "Graphical, 12 nodes": (
        5000,
        lambda d: (partial(cl.GraphicalModel, d[numbered("b", 12)]), None),
    ),
    "MaxStable, 30 sites": (2000, extremes),
    "Independence": (20_000, wrapped),
}
REPLICATED = {"simulation": {"repetitions": 100}, "bootstrap": {"repetitions": 100}}


def milliseconds(work, prepare=lambda: None):
    """The least time of as many calls as fit in a third of a second."""
    times, end = [], time.process_time() + 0.3
    with suppress(cl.UnavailableError):
        while time.process_time() < end or not times:
            subject, start = prepare(), time.process_time()
            work(subject)
            times.append(1000 * (time.process_time() - start))
    return min(times, default=np.nan)


def measure(builders, small):
    build = builders[0] or builders[1]
    row = {
        name: milliseconds(lambda _, b=each: b().fit().bse) if each else np.nan
        for name, each in zip(("Arrays", "Formula"), builders, strict=True)
    }
    tracemalloc.start()
    results = build().fit()
    value = float(np.asarray(results.params + results.bse)[-1])
    row["Peak MB"] = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    model, name = results.model, results.model.param_names[-1]

    def fresh():
        return (found := model.fit(), found.bse)[0]

    row["Summary"] = milliseconds(lambda r: str(r.summary()), fresh)
    for label, work in {
        "Ratio test": lambda _: results.lr_test({name: value}),
        "Profile": lambda _: results.conf_int(method="profile", params=name),
        "Predict": lambda _: results.predict(),
        "Simulate": lambda _: model.simulate(results.params, rng=0),
    }.items():
        row[label] = milliseconds(work)
    for kind in ("cluster", "jackknife", "hac", "innovation", "model", *REPLICATED):
        options = {"cov_type": kind, "cov_kwds": REPLICATED.get(kind)}
        skip = kind in REPLICATED and not small
        skip |= kind == "model" and model._objective.joint_seconds() > 10
        row[kind] = (
            np.nan if skip else milliseconds(lambda _, o=options: build().fit(**o).bse)
        )
    return row


def import_share():
    """What importing the library adds to importing statsmodels' base model."""
    code = (
        "import time; a = time.process_time(); import statsmodels.base.model; "
        "b = time.process_time(); import compositelik; "
        "print((time.process_time() - b) / (b - a))"
    )
    return np.median(
        [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7)]
    )


def show(table):
    cells = table.map(
        lambda v: "" if np.isnan(v) else f"{v:,.0f}" if v >= 10 else f"{v:.1f}"
    )
    rows = [["Model", "Rows", *table], ["---", *["---:"] * (table.shape[1] + 1)]]
    rows += [[name, f"{n:,}", *row] for (name, n), row in cells.iterrows()]
    print(*("| " + " | ".join(row) + " |" for row in rows), "", sep="\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    found = {}
    with threadpool_limits(1):
        for name, (usual, make) in MODELS.items():
            for n in (600, usual, 10 * usual) * bool(
                re.search("".join(sys.argv[1:]), name)
            ):
                found[name, n] = measure(
                    make(frame(np.random.default_rng(0), n)), n == 600
                )
    table = pd.DataFrame(found).T
    show(table.iloc[:, :8])
    show(table.iloc[:, 8:])
    growth = table.groupby(level=0, sort=False).apply(lambda t: t.iloc[2] / t.iloc[1])
    worst = growth.stack().dropna().nlargest(5).round(1)
    print("The largest growth for ten times the data:", worst.to_string(), sep="\n")
    if not sys.argv[1:]:
        print(
            f"Importing adds {import_share():.0%} to statsmodels' base model.",
            flush=True,
        )
        for script in (
            "speed.py",
            "families.py",
            "factor.py speed",
            "graphical.py speed",
            "extremes.py speed",
        ):
            file, *arguments = script.split()
            subprocess.run(
                [sys.executable, Path(__file__).with_name(file), *arguments], check=True
            )
