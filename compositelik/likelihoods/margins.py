"""Discrete responses taken as independent, with no latent effect: a starting point."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from compositelik._types import Array
from compositelik.densities.jet import Jet
from compositelik.likelihoods.latent_pairs import by_component, chain, dense
from compositelik.likelihoods.objective import Derivatives, Objective
from compositelik.likelihoods.responses import Responses
from compositelik.structures.domains import REAL


class Margins(Objective):
    """An ordinary GLM or ordered probit. x lacks the latent variance, if any."""

    def __init__(self, responses: Responses) -> None:
        self.responses = responses
        self.domains = [each for each in responses.domains if each is REAL]
        self.n_coef = len(self.domains)
        self.mass = self.n_units = self.n_obs = n = len(responses.y)
        design = responses.linear[0][:, : self.n_coef]
        self.design = (
            design.toarray() if self.n_coef <= 30 else sparse.csr_array(design)
        )
        self.nodes = np.arange(design.shape[0] // n * n).reshape(-1, n)

    def widen(self, x: Array) -> Array:
        """The responses' own parameters."""
        return np.pad(x, (0, len(self.responses.domains) - len(x)))

    def _jet(self, x: Array) -> Jet:
        return self.responses.margins(self.responses.arguments(self.widen(x)))

    def start(self) -> Array:
        return self.responses.guess()

    def derivatives(self, x: Array) -> Derivatives | None:
        if not self.responses.is_admissible(x, np.zeros(1)):
            return None
        jet = self._jet(x)
        score = jet.gradient.ravel() @ self.design[: self.nodes.size]
        hessian = chain(jet.hessian, self.nodes, self.design)
        return Derivatives(float(jet.value.sum()), score, hessian)

    def contributions(self, x: Array) -> Array:
        return self._jet(x).value

    def scores(self, x: Array) -> Iterable[Array]:
        return [dense(by_component(self._jet(x).gradient, self.nodes, self.design))]

    def sensitivity(self, x: Array) -> Array:
        return -chain(self._jet(x).hessian, self.nodes, self.design)
