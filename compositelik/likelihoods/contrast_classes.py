"""Weights by class of component, for likelihoods made of contrasts."""

import copy
from abc import abstractmethod
from typing import Any, Self

import numpy as np

from compositelik._types import Array, Indices
from compositelik.likelihoods.contrasts import ContrastObjective
from compositelik.likelihoods.objective import Classes, ScoreBlocks


class WeightableContrasts(ContrastObjective):
    """A class of components is a table like ``coef``, in which all is linear."""

    reweighted_by: Array | None = None

    @abstractmethod
    def class_tables(self) -> tuple[list[str], Array, Array, Array]:
        """The classes' labels, tables, component counts, and which are optional."""

    def class_labels(self) -> list[str]:
        return self.class_tables()[0]

    def _with_coef(self, coef: Array) -> Self:
        other = copy.copy(self)
        other.coef, other.mass = coef, float(coef.sum(0) @ self.class_mass)
        return other

    def reweighted(self, weights: Array) -> Self:
        other = self._with_coef(np.tensordot(weights, self.class_tables()[1], 1))
        other.reweighted_by = weights
        return other

    def form_covariances(
        self, x: Array, linear: Array, quadratic: Array
    ) -> list[Array]:
        """Covariances between scores, given by class of contrast.

        First for the coefficients, summed over them; then for each of ``quadratic``.
        """

        def gram(forms: Array, rows: Array) -> Array:
            products = (self.precision_times(form, rows) for form in forms)
            flat = np.array(
                [self.colour(x, each, transposed=True).ravel() for each in products]
            )
            return flat @ flat.T

        probes = self.colour(x, self.probes(x))
        return [
            gram(linear, self.data[:-1]),
            *(gram(forms, probes) / 2 for forms in quadratic),
        ]

    def classes(self, x: Array) -> Classes:
        labels, tables, counts, optional = self.class_tables()
        parts, k = [self._with_coef(table) for table in tables], self.n_coef
        linear, quadratic = zip(
            *(part.precision_derivatives(x) for part in parts), strict=True
        )
        own = np.array([part.sensitivity(x).diagonal() for part in parts]).T
        cov = self.form_covariances(
            x, np.array(linear), np.array(quadratic).swapaxes(0, 1)
        )
        source = np.maximum(np.arange(len(x)) - k + 1, 0)
        return Classes(
            labels,
            counts,
            optional,
            source,
            np.array(cov),
            np.vstack([own[:k].sum(0), own[k:]]),
        )

    def mixed_variability(
        self, x: Array, parts: list[Any], source: Indices
    ) -> ScoreBlocks:
        # J sees the weights only through the precisions and their slopes.
        found = [part.precision_derivatives(x) for part in parts]
        slopes = np.array([found[s][1][j] for j, s in enumerate(source[self.n_coef :])])
        mixed: Any = copy.copy(parts[0])
        mixed.precision_derivatives = lambda _: (found[0][0], slopes)
        return mixed.variability_blocks(x)
