"""Pairs weighted by the inverse probability that both were still observed."""

import warnings

import numpy as np

from compositelik._linalg import sum_by
from compositelik._types import Array, Mask
from compositelik.errors import UnavailableError, listing
from compositelik.likelihoods.equations import FROM_PILOT
from compositelik.likelihoods.objective import (
    Deletions,
    Derivatives,
    Matrix,
    Objective,
    ScoreBlocks,
)
from compositelik.likelihoods.outcome_pairs import OutcomePairs


def staying_probabilities(
    y: Array, design: Array, names: list[str]
) -> tuple[Array, Array]:
    """Each cell's fitted probability of being observed, and each row's scores.

    At each visit, a logistic regression on the regressors and the last response
    gives the chance of staying. It takes earlier responses too, as far as there are
    ten events for each coefficient.
    """
    observed = ~np.isnan(y)
    if (
        wrong := np.flatnonzero(
            ~observed[:, 0] | (observed[:, 1:] > observed[:, :-1]).any(1)
        )
    ).size:
        raise ValueError(
            "weights='dropout' needs the columns in time order, with no row observed "
            f"after a missing value; see row positions {listing(wrong.tolist())}."
        )
    from statsmodels.discrete.discrete_model import Logit  # slow to load

    staying, scores = np.ones(y.shape), [np.empty((len(y), 0))]
    for j in range(1, y.shape[1]):
        at_risk = observed[:, j - 1]
        stays = observed[at_risk, j]
        if stays.all():
            continue
        events = min(stays.sum(), (~stays).sum())
        lags = int(np.clip(events // 10 - design.shape[1] - 1, 1, j))
        columns = np.column_stack(
            [
                np.ones(len(stays)),
                design[at_risk],
                y[at_risk, j - lags : j] - y[at_risk, j - lags : j].mean(0),
            ]
        )
        vectors, sizes, _ = np.linalg.svd(
            columns / np.maximum(np.abs(columns).max(0), 1e-300), full_matrices=False
        )
        basis = vectors[:, sizes > 1e-10 * sizes[0]] * np.sqrt(len(stays))
        try:
            with warnings.catch_warnings(action="ignore"):
                fit = Logit(stays.astype(float), basis).fit(disp=0, maxiter=50)
            chance = fit.predict()
        except np.linalg.LinAlgError:
            chance = np.zeros(1)
        if not chance.min() > 1e-6:
            raise ValueError(
                f"Dropout before {names[j]!r} is certain for some rows, so no weights "
                "can stand in for them. Use the MLE in results.mle."
            )
        staying[at_risk, j] = chance
        scores.append(np.zeros((len(y), basis.shape[1])))
        scores[-1][at_risk] = basis * (stays - chance)[:, None]
    return np.cumprod(staying, axis=1), np.hstack(scores)


class DropoutPairs(Objective):
    """``pairs`` with the pair of visits j < l weighted by 1 / ``probability[:, l]``.

    That is a sum over copies of each row cut off after each visit, whose weights are
    the differences between consecutive inverse probabilities.
    """

    orthogonal = True

    def __init__(
        self, pairs: OutcomePairs, probability: Array, fitted_scores: Array
    ) -> None:
        self.pairs, self.probability = pairs, probability
        inverse = np.where(pairs.observed, 1 / probability, 0.0)
        weight = -np.diff(inverse, append=0)
        weight[:, 0] = 1.0  # the first visit's margin, which every row has
        self.row, last = np.nonzero(weight)
        seen: Mask = np.arange(pairs.q) <= last[:, None]
        self.copies = pairs.with_rows(self.row, seen, weight[self.row, last])
        self.projection = np.linalg.qr(fitted_scores)[0]
        for name in FROM_PILOT:
            setattr(self, name, getattr(pairs, name))
        self.structure = pairs.structure

    def start(self) -> Array:
        return self.pairs.start()

    def derivatives(self, x: Array) -> Derivatives | None:
        return self.copies.derivatives(x)

    def sensitivity(self, x: Array) -> Matrix:
        return self.copies.sensitivity(x)

    def _by_row(self, values: Array) -> Array:
        return sum_by(self.row, values.T * self.copies.row_weights, self.n_units)

    def contributions(self, x: Array) -> Array:
        return self._by_row(self.copies.contributions(x)[:, None])[:, 0]

    def scores(self, x: Array) -> list[Array]:
        return [self._by_row(np.vstack(list(self.copies.scores(x))))]

    def unit_scores(self, x: Array) -> list[Array]:
        # Estimating the probabilities removes the part that their own scores explain.
        (scores,), (n, used) = self.scores(x), self.projection.shape
        return [
            (scores - self.projection @ (self.projection.T @ scores))
            * np.sqrt(n / (n - used))
        ]

    def deletions(self, x: Array, basis: Array | None) -> Deletions:
        return self.pairs.deletions(x, basis)._replace(
            scores=super().deletions(x, basis).scores
        )

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        raise UnavailableError(
            "Who drops out depends on the responses, so J has no closed form."
        )

    def weighted_products(self, marks: Array) -> Array:
        return self.pairs.weighted_products(
            marks / self.probability[self.pairs.observed]
        )
