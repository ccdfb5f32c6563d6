"""Component weights: checks on the user's, and the defaults."""

import numbers
from typing import Any

import numpy as np
import pandas as pd

from compositelik._types import Array, Indices
from compositelik.errors import check_choice

COMPONENTS = ("independence", "pairwise", "pairwise_conditional", "full_conditional")


class ClassWeights(dict[str, float]):
    """Weights by class of component, such as ``{"gap 1": 1.0, "gap 2": 0.5}``.

    Pass it as a model's ``weights``. A class that it does not name is left out.
    ``sparse_path`` gives such weights, and ``model.class_weights`` shows the labels.
    """


def is_default(weights: Any) -> bool:
    """Whether the model starts from its default weights."""
    named = isinstance(weights, str) and weights in ("adaptive", "optimal")
    return weights is None or named or isinstance(weights, ClassWeights)


def check_weights(weights: Any, shape: tuple[int, ...], meaning: str) -> Array | None:
    """The user's weights as an array, or None where they name a rule."""
    if is_default(weights):
        return None
    if isinstance(weights, str):
        check_choice("weights", weights, ("adaptive", "equal", "optimal"))
        return None
    try:
        values = np.array(weights, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"weights must be numbers, {meaning}.") from None
    if values.shape != shape:
        raise ValueError(
            f"weights weigh components, never rows: expected shape {shape}, "
            f"{meaning}, but got {values.shape}."
        )
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise ValueError("weights must be finite, not negative, and not all zero.")
    return values


def outcome_weights(weights: Any, outcomes: list[str], components: str) -> Array | None:
    """The user's weight for each pair of outcomes, as a symmetric matrix."""
    if isinstance(weights, pd.DataFrame):
        weights = weights.rename(index=str, columns=str).reindex(
            outcomes, columns=outcomes
        )
    q = len(outcomes)
    values = check_weights(weights, (q, q), "one for each pair of outcomes")
    if values is None:
        return None
    if not components.startswith("pairwise"):
        raise ValueError(
            f"weights for pairs do not apply to {components!r} components."
        )
    if not np.allclose(values, values.T, atol=0):
        raise ValueError("weights must be a symmetric matrix: a pair is unordered.")
    return (values + values.T) / 2 * (1 - np.eye(q))


def check_margin_weight(value: Any, components: str, partners: float) -> float:
    """Cox and Reid's constant, if it keeps the objective bounded.

    ``partners`` is the fewest pairs that a paired observation is in. Beyond half
    of that, the quadratic form is indefinite as the correlation nears one.
    """
    if not isinstance(value, numbers.Real) or not np.isfinite(float(value)):
        raise ValueError(f"margin_weight must be a finite number, not {value!r}.")
    weight = float(value)
    if weight and components != "pairwise":
        raise ValueError(
            f"margin_weight={weight:g} applies to components='pairwise' only; "
            f"{components!r} components have their own share of the margins."
        )
    if weight > partners / 2:
        raise ValueError(
            f"margin_weight={weight:g} makes the composite likelihood unbounded. It "
            f"can be at most {partners / 2:g}: half the number of pairs that an "
            "observation of the smallest cluster is in."
        )
    return weight


def pilot_correlation(values: Array, sizes: Indices) -> float:
    """The one-way ANOVA correlation of consecutive clusters, within [0, 0.95]."""
    n, clusters = len(values), len(sizes)
    if clusters < 2 or clusters == n:
        return 0.0
    centred = values - values.mean()
    between = (np.add.reduceat(centred, np.cumsum(sizes) - sizes) ** 2 / sizes).sum()
    within = (centred @ centred - between) / (n - clusters)
    typical = (n - (sizes @ sizes) / n) / (clusters - 1)
    shared = (between / (clusters - 1) - within) / typical
    return float(np.clip(shared / (shared + within), 0.0, 0.95))


def size_weights(sizes: Indices, rho: float, components: str, margin: float) -> Array:
    """Cluster weights under which a common mean is estimated well at ``rho``.

    With L = 1 + (m - 1) rho, they are proportional to 1 / ((m - 1) L) for pairs,
    which is fully efficient, and to L for full conditionals. They are scaled to
    average one over the pairs, so equal clusters get weight one.
    """
    partners = sizes - 1.0
    if components == "pairwise":
        precision = partners / (1 + rho) - margin
    elif components == "pairwise_conditional":
        precision = partners * (1 - rho) / (1 + rho)
    else:
        precision = 1 / (1 + partners * rho) ** 2
    weights = 1 / ((1 + partners * rho) * np.where(sizes > 1, precision, 1.0))
    pairs = sizes * partners
    return weights * pairs.sum() / (weights @ pairs)
