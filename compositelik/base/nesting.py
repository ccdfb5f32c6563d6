"""Comparing fits: whether their likelihoods are comparable, and how one nests."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from compositelik._types import Array
from compositelik.errors import UnavailableError
from compositelik.inference.optimize import Maximum
from compositelik.inference.subspace import Constraints
from compositelik.likelihoods.equations import NO_LIKELIHOOD


def fingerprint(model: Any) -> dict[str, Array]:
    """Numbers that change with the rows, or with the components and their weights.

    They are sums over the responses, so the order and form of the data do not count.
    """
    objective = model._objective
    values = model.endog.ravel()[model._layout.cells]
    centre, spread = values.mean(), values.std()
    marks = 2 + np.sin(1 + 3 * (values - centre) / spread)
    return {
        "rows": np.array([len(values), spread + abs(centre), spread, marks.sum()]),
        "components or weights": np.append(
            objective.weighted_products(marks), objective.mass
        ),
    }


def check_comparable(first: Any, second: Any) -> None:
    if np.isnan(first.llf + second.llf):
        raise UnavailableError(NO_LIKELIHOOD)
    for what, numbers in first._fingerprint.items():
        if not np.allclose(numbers, second._fingerprint[what], rtol=1e-9, atol=0):
            raise ValueError(
                f"These fits differ in their {what}, so their composite likelihoods "
                "cannot be compared. Fit both to the same responses (drop the rows "
                "that either model loses), with the same components and weights."
            )


def compare(*results: Any, names: list[str] | None = None) -> pd.DataFrame:
    """Information criteria of several fits; lower is better.

    Parameters
    ----------
    *results
        Fits on the same rows, components and weights; or one list or dict of them.
    names : list of str, optional
        The row labels; by default the formulas, where those tell the fits apart.

    Returns
    -------
    DataFrame
        ``llf``, ``n_params``, ``effective_params``, ``aic`` and ``bic`` (CL-AIC and
        CL-BIC), and each criterion's distance from its best, in the order given.

    Raises
    ------
    ValueError
        If the fits' rows, components or weights differ.
    """
    fits = list(results)
    if len(fits) == 1 and isinstance(fits[0], dict):
        names, fits = names or list(fits[0]), list(fits[0].values())
    elif len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = list(fits[0])
    if not fits or not all(
        hasattr(type(getattr(f, "_results", f)), "_fingerprint") for f in fits
    ):
        raise ValueError("compare takes the results of compositelik fits.")
    for other in fits:
        check_comparable(fits[0], other)
    if names is None:
        names = [fit.model.formula for fit in fits]
        if None in names or len(set(names)) < len(names):
            names = [f"model {i + 1}" for i in range(len(fits))]
    if len(names) != len(fits):
        raise ValueError(f"names must hold {len(fits)} labels, one for each fit.")
    rows = [
        (f.llf, len(f.params) - len(f._constraints), f.effective_params, f.aic, f.bic)
        for f in fits
    ]
    frame = pd.DataFrame(
        rows, names, ["llf", "n_params", "effective_params", "aic", "bic"]
    )
    return frame.assign(
        **{f"delta_{c}": frame[c] - frame[c].min() for c in ("aic", "bic")}
    )


def nested_null(large: Any, small: Any) -> tuple[Maximum, Array, bool]:
    """The small fit as a point of the large model, and the directions it lacks.

    Also says whether the small model is a linear subspace of the large one.
    """
    if not hasattr(type(small), "_fingerprint"):
        raise ValueError("restricted must be the results of a compositelik fit.")
    check_comparable(large, small)
    fit, inner = large._maximum, small._converged_maximum()
    not_nested = ValueError(
        "restricted is not nested in this fit. Call compare_lr_test on the larger "
        "model; for models that are not nested, use compositelik.compare."
    )
    embed = large.model._embedding(small.model)
    if embed is None:
        raise not_nested
    curvature = np.abs(inner.objective.quick_sensitivity(inner.x).diagonal())
    scale = np.sqrt(inner.objective.mass / np.where(curvature > 0, curvature, np.inf))
    basis = inner.constraints.basis(curvature)
    free = np.diag(scale) if basis is None else basis * np.sqrt(inner.objective.mass)
    free[inner.at_edge] = 0
    x = embed(inner.x)
    tangents = np.array(
        [embed(inner.x + 1e-5 * d) - embed(inner.x - 1e-5 * d) for d in free.T]
    )
    tangents = tangents.reshape(-1, len(x))
    # A parameter on an edge is whichever of the large model's moves with it.
    inward = np.diag(np.where(inner.x, -1e-3 * inner.x, 1e-3))
    edges = [
        int(np.abs(embed(inner.x + inward[i]) - x).argmax()) for i in inner.at_edge
    ]
    tangents = np.vstack([tangents, np.eye(len(x))[edges]])

    # Nested, if the likelihoods agree at the small fit and at a point near it.
    nudge = free @ np.random.default_rng(0).uniform(0.005, 0.01, free.shape[1])
    while not inner.objective.is_admissible(inner.x + nudge):
        nudge /= 2
    unit = np.sqrt(
        fit.objective.mass
        / np.abs(fit.objective.quick_sensitivity(fit.x).diagonal()).clip(1e-300)
    )
    own = fit.constraints
    for point in (inner.x, inner.x + nudge):
        gap = fit.objective.value(embed(point)) - inner.objective.value(point)
        slack = np.abs(own.matrix @ embed(point) - own.values) / (
            np.abs(own.matrix) @ unit
        )
        if not abs(gap) < 1e-8 * fit.objective.mass or (slack > 1e-7).any():
            raise not_nested
    spanned = np.vstack([tangents / unit, own.matrix * unit])
    spanned = spanned[spanned.any(1)]
    spanned /= np.linalg.norm(spanned, axis=1, keepdims=True)
    rows = (
        linalg.null_space(spanned, 1e-7).T if len(spanned) else np.eye(len(x))
    ) / unit
    rows[np.abs(rows * unit) < 1e-9] = 0
    if not len(rows):
        raise UnavailableError(
            "The two fits are the same model; there is nothing to test."
        )
    linear = bool(np.abs(rows @ (embed(inner.x + nudge) - x)).max() < 1e-8)
    return (
        Maximum(fit.objective, x, own + Constraints(rows, rows @ x), at_edge=edges),
        rows,
        linear,
    )


def named_embedding(
    model: Any, other: Any, size: int, other_size: int
) -> Callable[[Array], Array] | None:
    """Match the leading parameters of two models by name; those absent are zero."""
    names, inner = model.param_names[:size], other.param_names[:other_size]
    if type(other) is not type(model) or set(inner) - set(names):
        return None
    place = [names.index(name) for name in inner]
    here, there = model._coordinates, other._coordinates
    return lambda x: here.to_working(np.bincount(place, there.to_natural(x), size))


def _matched_designs(*models: Any) -> list[Array]:
    """The models' working designs, with one row for each shared observation."""
    for by_label in (False, True):
        designs, responses = [], []
        for model in models:
            cells, width = np.sort(model._layout.cells), len(model.data.outcomes)
            if by_label and model.data.index is not None:
                cells = cells[
                    np.argsort(model.data.index[cells // width], kind="stable")
                ]
            designs.append(model.exog[cells // width] @ model._coordinates.block)
            responses.append(model.endog.ravel()[cells])
        if np.array_equal(*responses):
            return designs
    raise ValueError(
        "The two fits must hold their rows in one order, or share an index."
    )


def regression_embedding(model: Any, other: Any) -> Callable[[Array], Array] | None:
    """Map the x of ``other`` to the x of ``model`` with the nearest mean."""
    if type(other) is not type(model):
        return None
    large, small = _matched_designs(model, other)
    projection = np.linalg.lstsq(large, small)[0]
    outcomes = len(model._coordinates.origin) // max(len(model.exog_names), 1)
    here, there = model._coordinates, other._coordinates

    def embed(x: Array) -> Array:
        n = len(there.origin)
        coef = (x[:n] + there.origin_in_working()).reshape(
            outcomes, n // max(outcomes, 1)
        )
        coef = (coef @ projection.T).ravel() - here.origin_in_working()
        return np.append(coef, model._embed_rest(other, x[n:]))

    return embed if len(other.exog_names) == 0 or outcomes else None
