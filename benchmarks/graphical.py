"""GraphicalModel: speed, edge recovery, and designs for the coverage study.

Usage: python benchmarks/graphical.py speed | recovery [samples]

Everything runs on one thread. The data never come from the library.
"""

import sys
import time
from functools import partial

import numpy as np
from scipy.special import expit

import compositelik as cl


def sparse_graph(rng, family, q, density=1.2):
    """Node terms and interactions, with ``density`` edges for each node."""
    first, second = np.triu_indices(q, 1)
    chosen = rng.choice(len(first), round(density * q), replace=False)
    sizes = rng.uniform(0.75, 1.25, len(chosen))
    signs = -1 if family == "poisson" else rng.choice([-1, 1], len(chosen))
    matrix = np.zeros((q, q))
    matrix[first[chosen], second[chosen]] = sizes * signs
    matrix += matrix.T
    if family == "ising":
        return rng.uniform(-0.5, 0.5, q) - matrix.sum(1) / 2, matrix
    if family == "poisson":
        return 0.7 - 0.2 * matrix.sum(1), 0.15 * matrix
    return rng.normal(size=q), matrix * min(0.3, 0.9 / np.linalg.eigvalsh(matrix)[-1])


def draw(rng, family, terms, matrix, n, sweeps=60):
    """Gaussian nodes have precision one; the others come from Gibbs chains."""
    q = len(terms)
    if family == "gaussian":
        return rng.multivariate_normal(terms, np.linalg.inv(np.eye(q) - matrix), n)
    y = np.zeros((q, n))
    for j in list(range(q)) * sweeps:
        eta = terms[j] + matrix[j] @ y
        y[j] = (
            rng.random(n) < expit(eta)
            if family == "ising"
            else rng.poisson(np.exp(eta))
        )
    return y.T


def network(rng, family, n, q, known=False, missing=0.0):
    """A model with all edges, or with the true ones if ``known``, and the truth."""
    terms, matrix = sparse_graph(np.random.default_rng(q), family, q)
    y = draw(rng, family, terms, matrix, n, 25)
    y[rng.random(y.shape) < missing] = np.nan
    edges = np.triu(matrix != 0 if known else np.ones((q, q), bool), 1)
    precisions = np.ones(q * (family == "gaussian"))
    model = cl.GraphicalModel(y, family=family, edges=edges | edges.T)
    try:
        model.fit(cov_type="cluster")
    except cl.UnavailableError:  # separated data have no estimate, and so no interval
        return network(rng, family, n, q, known, missing)
    return model, np.r_[terms, precisions, matrix[edges]]


ising, gaussian, poisson = (
    partial(network, family=name) for name in ("ising", "gaussian", "poisson")
)
GAPS = {"n": 300, "q": 8, "known": True, "missing": 0.1}
HOLES = {"n": 300, "q": 10, "missing": 0.3}
# Name, the least coverage that is promised, and the design.
DESIGNS = [
    ("Ising, 100 rows of 4 nodes", 93, partial(ising, n=100, q=4)),
    ("Ising, 500 rows of 10", 93, partial(ising, n=500, q=10)),
    ("Ising, 300 rows of 8, known edges, 10% missing", 93, partial(ising, **GAPS)),
    ("Ising, 300 rows of 10, 30% missing", 93, partial(ising, **HOLES)),
    ("Gaussian graph, 20 rows of 4", 92, partial(gaussian, n=20, q=4)),
    ("Gaussian graph, 50 rows of 5", 93, partial(gaussian, n=50, q=5)),
    ("Gaussian graph, 200 rows of 10", 93, partial(gaussian, n=200, q=10)),
    ("Gaussian graph, 300 of 8, known, 10% missing", 93, partial(gaussian, **GAPS)),
    ("Gaussian graph, 300 rows of 10, 30% missing", 93, partial(gaussian, **HOLES)),
    ("Poisson graph, 50 rows of 4", 93, partial(poisson, n=50, q=4)),
    ("Poisson graph, 300 rows of 8", 93, partial(poisson, n=300, q=8)),
]


def speed():
    from speed import report, seconds

    rng = np.random.default_rng(0)
    y = draw(rng, "ising", *sparse_graph(rng, "ising", 25, 2), 2436)
    work = "Ising, 2,436 x 25, with standard errors"
    ours = seconds(lambda: cl.GraphicalModel(y).fit().bse)
    report(work, ours, "IsingSampler, recorded", 181.3)


def recovery(samples=10):
    print("| Family | Rows | Found of 60 edges | False edges | CPU seconds |")
    print("|---|---|---|---|---|")
    for family in ("ising", "gaussian", "poisson"):
        for n in (200, 500, 1000):
            rng, runs = np.random.default_rng(0), []
            for _ in range(samples):
                terms, matrix = sparse_graph(rng, family, 50)
                model = cl.GraphicalModel(
                    draw(rng, family, terms, matrix, n), family=family
                )
                start = time.process_time()
                found = np.triu(model.fit_regularized().interactions != 0)
                spent = time.process_time() - start
                runs.append([found[matrix != 0].sum(), found[matrix == 0].sum(), spent])
            cells = " | ".join(f"{each:.1f}" for each in np.mean(runs, 0))
            print(f"| {family} | {n} | {cells} |", flush=True)


if __name__ == "__main__":
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        task = {"speed": speed, "recovery": recovery}[sys.argv[1]]
        task(*map(int, sys.argv[2:]))
