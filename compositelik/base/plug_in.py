"""First-stage estimates in a second-stage likelihood (Wu, Yao and Zhu 2013).

To first order, an error d in the first stage adds C d to the second stage's score,
where C holds the mixed second derivatives. And d is itself a sum over the blocks
of the first stage's influences. So each block's score gains C times its influence.
"""

from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd

from compositelik._linalg import sum_by
from compositelik._types import Array
from compositelik.likelihoods.function import FunctionObjective


def _influences(fit: Any) -> tuple[Array, pd.Index | None]:
    """A fit's influence by block with their labels, or by row with none."""
    if hasattr(type(fit), "_maximum"):
        maximum, blocks = fit._converged_maximum(), getattr(fit.model, "_blocks", None)
        scores = maximum.objective.ordered_scores(maximum.x)
        influence = fit._coordinates.push(maximum.bread.solve(scores.T)).T
        return (fit.model._by_slot(influence) if blocks is None else influence), blocks
    from statsmodels.regression.linear_model import OLS, WLS  # slow to load

    model, params = cast(Any, getattr(fit, "model", None)), np.asarray(fit.params)
    if type(model) in (OLS, WLS):
        return (np.linalg.pinv(model.wexog) * fit.wresid).T, None
    if not hasattr(model, "score_obs"):
        raise ValueError(
            "plug_in takes compositelik results, or those of OLS or of a statsmodels "
            "model with score_obs."
        )
    # Models differ in how they scale their Hessian, but not their scores.
    steps = 1e-4 * np.asarray(fit.bse)
    up, down = (
        np.array([model.score_obs(params + s * step).sum(0) for step in np.diag(steps)])
        for s in (1, -1)
    )
    return np.linalg.solve(
        ((down - up) / (2 * steps[:, None])).T, model.score_obs(params).T
    ).T, None


class FirstStage:
    """One fit, or a list or a dict of them."""

    def __init__(self, given: Any) -> None:
        self.given = given
        several = isinstance(given, Mapping | list | tuple)
        fits = (
            (given.values() if isinstance(given, Mapping) else given)
            if several
            else [given]
        )
        self.fits: list[Any] = [getattr(fit, "_results", fit) for fit in fits]
        if not self.fits or not all(hasattr(fit, "params") for fit in self.fits):
            raise ValueError(
                "plug_in takes fitted results, or a list or a dict of them."
            )
        self.values = [np.array(fit.params, dtype=float) for fit in self.fits]
        self.size = sum(map(len, self.values))
        self._last: tuple[bytes, Array] | None = None

    def estimates(self, which: int = 0, shift: Array | float = 0.0) -> Any:
        """The estimates, arranged as the fits were, with one fit's shifted."""
        values = [
            each + shift if i == which else each for i, each in enumerate(self.values)
        ]
        if isinstance(self.given, Mapping):
            return dict(zip(self.given, values, strict=True))
        return values if isinstance(self.given, list | tuple) else values[0]

    def match(self, blocks: pd.Index, objective: Any, index: pd.Index | None) -> None:
        """Find each first-stage influence's block in the second stage."""
        self.influences = []
        for fit in self.fits:
            influence, labels = _influences(fit)
            if labels is not None:
                place = (
                    blocks.get_indexer(labels)
                    if labels.nlevels == blocks.nlevels
                    else None
                )
            else:
                sizes = {
                    objective.n_obs: objective.block,
                    len(blocks): np.arange(len(blocks)),
                }
                place = sizes.get(len(influence))
                rows = fit.model.data.row_labels
                if rows is not None and place is objective.block and index is not None:
                    same = index.is_unique and not rows.equals(index)
                    order = index.get_indexer(rows) if same else np.arange(len(rows))
                    place = np.where(order >= 0, place[order], -1)
                elif rows is not None and not rows.is_monotonic_increasing:
                    raise ValueError(
                        "A plug_in fit has its rows out of order. Sort them, or give "
                        "groups or time as a Series with the same index."
                    )
            if place is None or (place < 0).any():
                raise ValueError(
                    "Each plug_in fit must use groups or times that the second stage "
                    "has too, or have one row for each of those or for each component."
                )
            self.influences.append(sum_by(place, influence.T, len(blocks)))

    def added_scores(
        self,
        loglikeobs: Callable[[Array, Any], Array],
        objective: FunctionObjective,
        x: Array,
    ) -> Array:
        if self._last is not None and self._last[0] == x.tobytes():
            return self._last[1]
        differences, added = (
            objective.differences(x),
            np.zeros((objective.n_blocks, len(x))),
        )

        def score(estimates: Any) -> Array:
            return differences.jacobian(
                lambda at: objective.weights @ loglikeobs(at, estimates)
            )

        for which, influence in enumerate(self.influences):
            # Move along each fit's principal axes of error, by a hundredth of one.
            scale = np.linalg.norm(influence, axis=0)
            units, sizes, axes = np.linalg.svd(
                influence / np.where(scale > 0, scale, 1), full_matrices=False
            )
            for unit, size, axis in zip(units.T, sizes, axes, strict=True):
                if size > 1e-10:
                    up, down = (
                        score(self.estimates(which, s * size * axis * scale))
                        for s in (0.01, -0.01)
                    )
                    added += np.outer(unit, (up - down) / 0.02)
        if not np.isfinite(added).all():
            raise ValueError("loglikeobs is not finite near the plug_in estimates.")
        self._last = x.tobytes(), added
        return added
