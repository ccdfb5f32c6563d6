"""Slow, obvious versions of each model: a list of components and a dense covariance."""

from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np
from scipy import linalg, stats
from statsmodels.tools.numdiff import approx_fprime

import compositelik as cl


@dataclass
class Twin:
    model: object
    params: np.ndarray
    y: np.ndarray  # observed responses, flat
    design: np.ndarray  # their means are design @ coefficients
    cov: object  # the other parameters -> dense covariance
    components: list  # (positions, weight)

    def loglike(self, params):
        k = self.design.shape[1]
        errors, cov = self.y - self.design @ params[:k], self.cov(params[k:])
        return sum(
            weight * stats.multivariate_normal.logpdf(errors[a], cov=cov[np.ix_(a, a)])
            for a, weight in self.components
        )

    def information(self, components):
        """H and J by the trace formulas."""
        k = self.design.shape[1]
        cov, n = self.cov(self.params[k:]), len(self.y)
        slopes = approx_fprime(
            self.params[k:], lambda rest: self.cov(rest).ravel(), centered=True
        ).T.reshape(-1, n, n)
        precision, forms = np.zeros((n, n)), np.zeros_like(slopes)
        for a, weight in components:
            block = np.ix_(a, a)
            inverse = np.linalg.inv(cov[block])
            precision[block] += weight * inverse
            for form, slope in zip(forms, slopes, strict=True):
                form[block] += weight * inverse @ slope[block] @ inverse / 2
        linear = precision @ self.design
        return (
            linalg.block_diag(
                self.design.T @ linear, np.einsum("rij,sij->rs", forms, slopes)
            ),
            linalg.block_diag(
                linear.T @ cov @ linear,
                2 * np.einsum("rij,sji->rs", forms @ cov, forms @ cov),
            ),
        )


def unit_components(members, kind, margin_weight=0, pair_weight=lambda i, j: 1):
    members = list(members)
    if kind == "independence" or len(members) == 1:
        return [([i], 1) for i in members]
    if kind == "pairwise":
        pairs = [([i, j], pair_weight(i, j)) for i, j in combinations(members, 2)]
        return pairs + [([i], -margin_weight) for i in members]
    if kind == "pairwise_conditional":
        return [
            (a, sign * pair_weight(i, j))
            for i, j in permutations(members, 2)
            for a, sign in (([i, j], 1), ([j], -1))
        ]
    rests = [[j for j in members if j != i] for i in members]
    return [(members, len(members))] + [(rest, -1) for rest in rests]


def intraclass(
    components="pairwise", margin_weight=0, weighted=False, pairs=False, rho=0.35
):
    rng = np.random.default_rng(1)
    sizes = [1, 3, 3, 4, 6, 1, 5, 3, 4, 7, 3, 4]
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = np.column_stack([np.ones(len(groups)), rng.normal(3, 2, len(groups))])
    y = (
        x @ [1, 0.5]
        + rng.normal(size=len(sizes))[groups]
        + rng.normal(size=len(groups))
    )
    weights = rng.uniform(0.5, 2, len(sizes)) if weighted else np.ones(len(sizes))
    options = {"weights": weights if weighted else "equal"}
    parts = [
        (a, weight * weights[g])
        for g in range(len(sizes))
        for a, weight in unit_components(
            np.flatnonzero(groups == g), components, margin_weight
        )
    ]
    same = groups[:, None] == groups
    if pairs:
        chosen = rng.choice(np.argwhere(same & ~np.eye(len(y), dtype=bool)), 70)
        options = {"pairs": chosen, "weights": rng.uniform(0.5, 2, 70)}
        parts = [(list(a), w) for a, w in zip(*options.values(), strict=True)]
        if components == "pairwise_conditional":
            parts += [(a[1:], -w) for a, w in parts]
    model = cl.IntraclassPairwise(
        y,
        x,
        groups=groups,
        components=components,
        margin_weight=margin_weight,
        **options,
    )

    def cov(rest):
        correlation = rest[1] if len(rest) > 1 else 0
        return rest[0] * ((1 - correlation) * np.eye(len(y)) + correlation * same)

    params = np.array([0.8, 0.6, 1.7, rho])[: len(model.param_names)]
    return Twin(model, params, y, x, cov, parts)


def ar1(times="regular", max_lag=1, panel=False, weights=None, pairs=False, a=0.6):
    rng, n = np.random.default_rng(2), 40
    gaps = {
        "regular": np.ones(n, dtype=int),
        "gaps": rng.choice([1, 1, 2, 3], n),
        "even": rng.choice([2, 4], n),
        "uneven": rng.uniform(0.2, 2, n),
    }[times]
    time = np.cumsum(gaps)
    groups = np.repeat([0, 1, 2, 3], [15, 1, 4, 20]) if panel else np.zeros(n)

    def cov(rest):
        lag = np.abs(time[:, None] - time)
        return (
            rest[1] / (1 - rest[0] ** 2) * rest[0] ** lag * (groups[:, None] == groups)
        )

    x = np.column_stack([np.ones(n), rng.normal(3, 2, n)])
    y = x @ [1, 0.5] + np.linalg.cholesky(cov([a, 1])) @ rng.normal(size=n)
    lag_weights = np.ones(max_lag) if weights is None else weights
    parts = [
        ([i, i + lag], lag_weights[lag - 1])
        for lag in range(1, max_lag + 1)
        for i in range(n - lag)
        if groups[i] == groups[i + lag]
    ] + [([15], 1)] * panel
    options = {"max_lag": max_lag, "weights": weights}
    if pairs:
        near = np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
        allowed = (groups[:, None] == groups) & (near > 0) & (near < 7)
        chosen = rng.choice(np.argwhere(allowed), 90)
        options = {"pairs": chosen, "weights": rng.uniform(0.5, 2, 90)}
        parts = [(list(a), w) for a, w in zip(*options.values(), strict=True)]
    model = cl.PairwiseAR1(y, x, time=time, groups=groups if panel else None, **options)
    return Twin(model, np.array([0.8, 0.6, a, 1.3]), y, x, cov, parts)


def mvn(
    components="pairwise_conditional",
    cov_struct="unstructured",
    missing=True,
    margin_weight=0,
    weighted=False,
):
    rng, n, q = np.random.default_rng(3), 30, 4
    x = np.column_stack([np.ones(n), rng.normal(3, 2, n)])
    y = x @ rng.normal(size=(2, q)) + rng.normal(size=(n, 1)) + rng.normal(size=(n, q))
    if missing:
        y[4:][rng.random((n - 4, q)) < 0.15] = np.nan
        y[0, 1:] = np.nan
    row, col = np.nonzero(~np.isnan(y))
    weights = linalg.toeplitz([0, 2, 1, 0.5]) if weighted else np.ones((q, q))
    model = cl.PseudoLikelihoodMVN(
        y,
        x,
        components=components,
        cov_struct=cov_struct,
        margin_weight=margin_weight,
        weights=weights if weighted else "equal",
    )
    rest = {
        "unstructured": [2, 0.9, 1.7, 0.7, 1.1, 2.2, 0.5, 0.8, 1.0, 1.9],
        "exchangeable": [1.8, 0.4],
        "ar1": [1.8, 0.5],
        "toeplitz": [1.8, 0.5, 0.4, 0.2],
    }[cov_struct]
    if components == "independence":
        rest = [2, 1.7, 2.2, 1.9] if cov_struct == "unstructured" else [1.8]

    def cov(rest):
        if components == "independence":
            matrix = np.eye(q) * rest
        elif cov_struct == "unstructured":
            matrix = np.zeros((q, q))
            matrix[np.tril_indices(q)] = rest
            matrix += np.tril(matrix, -1).T
        else:
            tail = {"ar1": rest[1] ** np.arange(1, q), "exchangeable": [rest[1]] * 3}
            matrix = rest[0] * linalg.toeplitz([1, *tail.get(cov_struct, rest[1:])])
        return matrix[np.ix_(col, col)] * (row[:, None] == row)

    parts = [
        part
        for i in np.unique(row)
        for part in unit_components(
            np.flatnonzero(row == i),
            components,
            margin_weight,
            lambda a, b: weights[col[a], col[b]],
        )
    ]
    design = (np.eye(q)[col][:, :, None] * x[row][:, None, :]).reshape(len(row), -1)
    coef = np.linalg.lstsq(design, y[row, col])[0] + 0.05
    return Twin(model, np.append(coef, rest), y[row, col], design, cov, parts)


CONDITIONAL, FULL = "pairwise_conditional", "full_conditional"
CASES = [
    (intraclass, {}),
    (intraclass, {"rho": -0.1, "weighted": True}),
    (intraclass, {"margin_weight": 0.7}),
    (intraclass, {"components": CONDITIONAL, "weighted": True}),
    (intraclass, {"components": FULL, "weighted": True}),
    (intraclass, {"components": "independence"}),
    (intraclass, {"pairs": True}),
    (intraclass, {"pairs": True, "components": CONDITIONAL}),
    (ar1, {}),
    (ar1, {"a": -0.5, "times": "gaps"}),
    (ar1, {"a": 0.0, "times": "gaps", "max_lag": 2}),
    (ar1, {"times": "even", "max_lag": 3, "weights": [1, 0.5, 0.2]}),
    (ar1, {"times": "uneven", "panel": True}),
    (ar1, {"times": "gaps", "panel": True, "max_lag": 4}),
    (ar1, {"times": "gaps", "panel": True, "pairs": True}),
    (mvn, {}),
    (mvn, {"missing": False}),
    (mvn, {"missing": False, "weighted": True, "cov_struct": "toeplitz"}),
    (mvn, {"weighted": True, "components": "pairwise"}),
    (mvn, {"components": "pairwise", "margin_weight": 0.4, "cov_struct": "ar1"}),
    (mvn, {"cov_struct": "exchangeable"}),
    (mvn, {"components": FULL}),
    (mvn, {"components": FULL, "cov_struct": "ar1"}),
    (mvn, {"components": FULL, "cov_struct": "toeplitz", "missing": False}),
    (mvn, {"components": "independence"}),
    (mvn, {"components": "independence", "cov_struct": "exchangeable"}),
]


def case_id(case):
    build, options = case
    return "-".join([build.__name__, *(f"{k}={v}" for k, v in options.items())])
