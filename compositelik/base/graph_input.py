"""The family, edges and weights of a graphical model, and checks of its data."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from compositelik._types import Array, Indices, Mask
from compositelik.base import families
from compositelik.base.design import working_data
from compositelik.components.weights import check_weights
from compositelik.errors import UnavailableError, listing
from compositelik.likelihoods.gap_terms import MOST_HIDDEN
from compositelik.likelihoods.graph import GraphObjective
from compositelik.structures.graph import Graph

PENALISE = "or use fit_regularized"


def read_family(family: Any, endog: Array) -> str:
    if family is None:
        seen = endog[~np.isnan(endog)]
        if np.isin(seen, (0, 1)).all():
            return "ising"
        raise ValueError(
            "Give family, since endog is not coded 0/1: 'gaussian' for measurements "
            "or 'poisson' for counts. For 'ising', recode each node as 0 and 1, such "
            "as (endog + 1) / 2 for -1 and +1."
        )
    found = families.read_family(family, ("logit", "gaussian", "poisson"))
    return found.replace("logit", "ising")


def check_values(endog: Array, family: str, names: list[str]) -> None:
    """Refuse values that a node of this family cannot take."""
    if family == "gaussian":
        return
    seen = np.nan_to_num(endog)
    wrong = (seen < 0) | (seen != np.rint(seen)) | ((seen > 1) & (family == "ising"))
    if wrong.any():
        rule = "Poisson nodes are whole, not negative; or use family='gaussian'."
        if family == "ising":
            rule = (
                "Recode Ising nodes as 0 and 1, such as (endog + 1) / 2 for -1 and +1."
            )
        raise ValueError(
            f"Column(s) {listing(names[j] for j in np.flatnonzero(wrong.any(0)))} hold "
            f"{listing(np.unique(seen[wrong])[:5].tolist(), 4)}. {rule}"
        )


def standardize(
    endog: Array, family: str, names: list[str]
) -> tuple[Array, Array, Array]:
    """The table of nodes by rows, and the centres and scales of Gaussian nodes."""
    check_values(endog, family, names)
    table = endog.T.copy()
    flat = ~(np.fmax.reduce(table, 1) > np.fmin.reduce(table, 1))
    if flat.any():
        raise ValueError(
            f"endog {listing(names[j] for j in np.flatnonzero(flat))} is constant or "
            "never observed, so its edges cannot be estimated. Leave it out."
        )
    centres, scales = np.zeros(len(names)), np.ones(len(names))
    for j, column in enumerate(table if family == "gaussian" else ()):
        seen = ~np.isnan(column)
        ones = np.ones((seen.sum(), 1))
        data, fit = working_data(column[seen], ones, names[j], ["const"])
        centres[j], scales[j] = fit.origin[0], data[1].std()
        column[seen] = data[1] / scales[j]
    return table, centres, scales


def _find_nodes(wanted: Iterable[Any], labels: list[Any], argument: str) -> list[int]:
    """Positions of nodes given by label or, where no label is a number, by position."""
    place: dict[Any, int] = {}
    if all(isinstance(label, str) for label in labels):
        place = {j: j for j in range(len(labels))}
    place |= {key: j for j, label in enumerate(labels) for key in (str(label), label)}
    asked = list(wanted)
    if unknown := [each for each in asked if each not in place]:
        raise ValueError(
            f"{argument} names {listing(dict.fromkeys(unknown))}, but the nodes are "
            f"{listing(labels, 12)}."
        )
    return [place[each] for each in asked]


def _adjacency(edges: Any, labels: list[Any]) -> Array | None:
    """The matrix that ``edges`` is, or None if it lists pairs."""
    q = len(labels)
    given = edges.toarray() if sparse.issparse(edges) else edges
    matrix = np.array(given, dtype=object)
    if matrix.shape != (q, q) or (q == 2 and isinstance(matrix[0, 0], str)):
        return None
    if isinstance(edges, pd.DataFrame):
        orders = [_find_nodes(axis, labels, "edges") for axis in edges.axes]
        matrix = matrix[np.ix_(*map(np.argsort, orders))]
    if not np.isin(matrix, (0, 1)).all() or (matrix != matrix.T).any():
        raise ValueError(
            "As a matrix, edges must be symmetric and hold only 0 and 1, or booleans."
        )
    return matrix.astype(float)


def read_edges(edges: Any, labels: list[Any]) -> Indices:
    """The two ends of each edge, with the earlier node first."""
    if edges is None:
        return np.array(np.triu_indices(len(labels), 1))
    if isinstance(edges, Iterable) and not hasattr(edges, "shape"):
        edges = edges if isinstance(edges, str) else list(edges)
    if isinstance(edges, pd.DataFrame) and {"first", "second", "coef"} <= set(edges):
        edges = edges[["first", "second"]]
    elif (matrix := _adjacency(edges, labels)) is not None:
        return np.array(np.nonzero(np.triu(matrix, 1)))
    pairs = np.array(edges, dtype=object)
    if pairs.size and pairs.shape[1:] != (2,):
        raise ValueError(
            "edges must be a list of pairs of nodes, such as [('a', 'b')], or a "
            f"{len(labels)} by {len(labels)} adjacency matrix."
        )
    found = np.array(_find_nodes(pairs.flat, labels, "edges"), dtype=np.intp)
    ends = np.sort(found.reshape(-1, 2))
    counts = Counter((labels[j], labels[k]) for j, k in ends)
    if loops := [pair for pair in counts if pair[0] == pair[1]]:
        raise ValueError(f"edges joins a node to itself: {listing(loops)}. Remove it.")
    if twice := [pair for pair, count in counts.items() if count > 1]:
        raise ValueError(
            f"edges has {listing(twice)} more than once. Edges are unordered; keep one."
        )
    return ends.T


def read_weights(weights: Any, labels: list[Any]) -> Any:
    """One weight for each node, or what else was given."""
    if isinstance(weights, Mapping | pd.Series):
        named, weights = dict(weights), [1.0] * len(labels)
        places = _find_nodes(named, labels, "weights")
        for j, value in zip(places, named.values(), strict=True):
            weights[j] = value
    values = check_weights(weights, (len(labels),), "one for each node")
    if values is not None and not values.all():
        raise ValueError("weights must be positive: each node needs its conditional.")
    return weights if values is None else values


def read_penalties(alpha: Any) -> Array:
    """The distinct penalties, from the strongest down."""
    values = np.ravel(alpha)
    numeric = values.size and values.dtype.kind in "fiu"
    if not (numeric and np.isfinite(values).all() and (values >= 0).all()):
        raise ValueError(
            f"alpha must be a number of at least 0, or a list of them, not {alpha!r}."
        )
    return np.unique(values.astype(float))[::-1]


def needed_neighbours(family: str) -> str:
    most = MOST_HIDDEN[family]
    return f"all but {most} linked nodes" if most else "all neighbours"


def check_conditionals(objective: GraphObjective, names: list[str]) -> None:
    """Refuse nodes that missing cells leave with nothing to explain."""
    cells = np.where(objective.used, objective.y, np.nan)
    low = np.fmin.reduce(cells, 1, initial=np.inf)
    if (flat := ~(np.fmax.reduce(cells, 1, initial=-np.inf) > low)).any():
        raise ValueError(
            f"Too few rows have {listing(names[j] for j in np.flatnonzero(flat))} "
            f"observed together with {needed_neighbours(objective.graph.family)} for "
            "it to vary there. Give fewer edges, or leave out the nodes that are "
            "missing most."
        )


def check_estimable(objective: GraphObjective, free: Mask, names: list[str]) -> None:
    """Refuse ``free`` parameters that have no finite estimate, for a plain cause."""
    graph, used = objective.graph, objective.used
    for j, (others, edges) in enumerate(graph.links):
        block, n = np.append(others[free[edges]], j), used[j].sum()
        if n <= len(block):
            raise UnavailableError(
                f"There are too few rows: {names[j]!r} has {len(block) - 1} neighbours "
                f"and is observed with them in {n}. Give fewer edges, {PENALISE}."
            )
    # Two Gaussian nodes lie on a line in any two rows.
    least = 3 if graph.is_gaussian else 1
    apart = objective.together[graph.first, graph.second] < least
    if (lost := np.flatnonzero(apart & free[graph.n_terms :])).size:
        raise UnavailableError(
            f"The nodes {_pairs(graph, lost, names)} are observed together in too few "
            f"rows to estimate their edge. Leave it out of edges, {PENALISE}."
        )
    if graph.is_gaussian:
        for j, (others, edges) in enumerate(graph.links):
            _check_collinear(objective, np.append(others[free[edges]], j), names)
        check_twins(objective, names, free[graph.n_terms :])
        return
    nodes = free[graph.first] & free[graph.second]
    lost = np.flatnonzero(objective.unbounded_edges() & nodes & free[graph.n_terms :])
    if lost.size:
        pairs = _pairs(graph, lost, names)
        cause = "have an empty cell in their 2 by 2 table"
        raise UnavailableError(
            f"The nodes {pairs} "
            f"{cause if graph.family == 'ising' else 'are never both positive'}, so "
            f"their edge has no finite estimate. Leave it out of edges, {PENALISE}."
        )


def _pairs(graph: Graph, edges: Indices, names: list[str]) -> str:
    return listing((names[graph.first[e]], names[graph.second[e]]) for e in edges)


def check_twins(
    objective: GraphObjective, names: list[str], free: Mask | bool = True
) -> None:
    """Refuse a ``free`` edge between Gaussian nodes that repeat each other."""
    graph, y, seen = objective.graph, objective.y, objective.seen.astype(float)
    if graph.is_gaussian:
        counts, sums = (seen @ seen.T).clip(1), y @ seen.T
        spread = y**2 @ seen.T - sums**2 / counts
        close = (y @ y.T - sums * sums.T / counts) ** 2 > (1 - 1e-9) * spread * spread.T
        ends = np.column_stack([graph.first, graph.second])
        for pair in ends[close[graph.first, graph.second] & free]:
            _check_collinear(objective, pair, names)


def _check_collinear(
    objective: GraphObjective, block: Indices, names: list[str]
) -> None:
    y = objective.y[block][:, objective.seen[block].all(0)]
    # Few complete rows are collinear by chance, whatever the incomplete ones show.
    if y.shape[1] <= len(block) + 3 * (y.shape[1] < objective.n_units):
        return
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(y)))
    if values[0] < 1e-11 * values[-1]:
        involved = np.sort(block[np.abs(vectors[:, 0]) > 1e-5])
        raise UnavailableError(
            f"The nodes {listing((names[j] for j in involved), 12)} are collinear, so "
            "their precisions are infinite. Leave one of them out."
        )
