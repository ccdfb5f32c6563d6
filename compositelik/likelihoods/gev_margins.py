"""GEV margins whose location, scale and shape are linear in site covariates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize

from compositelik._types import Array, Mask
from compositelik.densities import gev
from compositelik.densities.chain import Partials, chain
from compositelik.errors import UnavailableError


def gumbel_terms(u: Array, weight: Any) -> Array:
    """The weighted standard Gumbel log-density, and its two derivatives."""
    rate = np.exp(-u)
    return weight * np.array([-u - rate, rate - 1, -rate])


@dataclass(frozen=True)
class Surfaces:
    """The three designs, sites by coefficients. Responses are sites by years."""

    designs: list[Array]

    @cached_property
    def blocks(self) -> list[slice]:
        ends = np.cumsum([0, *(design.shape[1] for design in self.designs)]).tolist()
        return list(map(slice, ends[:-1], ends[1:]))

    @property
    def size(self) -> int:
        return self.blocks[-1].stop

    def at(self, x: Array) -> Array:
        """Loc, scale and shape, by site."""
        return np.array(
            [d @ x[b] for d, b in zip(self.designs, self.blocks, strict=True)]
        )

    def allows(self, x: Array) -> bool:
        """At a shape of -1 or less the likelihood has no bound."""
        _, scale, shape = self.at(x)
        return bool(scale.min() > 0 and shape.min() > -1)

    def to_gumbel(
        self, x: Array, values: Array, seen: Mask, second: bool = True
    ) -> tuple[Partials, Partials]:
        loc, scale, shape = self.at(x)[..., None]
        return gev.to_gumbel(np.where(seen, values - loc, 0.0), scale, shape, second)

    def collect(
        self, u: Partials, jacobian: Partials, terms: Array, degree: Array
    ) -> tuple[Array, Array, Array]:
        """Values and scores by year, and the Hessian, of a sum over responses.

        Each adds ``degree`` log Jacobians, and a function of its Gumbel value that
        ``terms`` gives with two derivatives.
        """
        value = terms[0] + degree * jacobian.value
        total = chain(value, [u, jacobian], [terms[1], degree], {(0, 0): terms[2]})
        scores = np.hstack([total.first[a].T @ d for a, d in enumerate(self.designs)])
        hessian = np.zeros((self.size, self.size))
        for (a, b), bend in (total.second or {}).items():
            block = self.designs[a].T * bend.sum(1) @ self.designs[b]
            hessian[self.blocks[a], self.blocks[b]] = block
            hessian[self.blocks[b], self.blocks[a]] = block.T
        return value.sum(0), scores, hessian

    def _guesses(self, values: Array, seen: Mask) -> list[Array]:
        """L-moment fits to all responses, with and without a trend in their spread."""
        counts = seen.sum(1)

        def project(a: int, target: Any) -> Array:
            root = np.sqrt(counts)
            return np.linalg.lstsq(self.designs[a] * root[:, None], target * root)[0]

        centres = np.nanmedian(np.where(seen, values, np.nan), axis=1)
        centre = self.designs[0] @ project(0, centres)
        left = np.where(seen, values - centre[:, None], 0.0)
        trend = self.designs[1] @ project(1, np.abs(left).sum(1) / counts)
        points = []
        for spread in [np.ones(len(trend)), trend][: 1 + (trend.min() > 0)]:
            loc, scale, shape = gev.from_l_moments((left / spread[:, None])[seen])
            for share in (1.0, 0.5, 0.0):  # a shape of zero excludes no response
                targets = centre + loc * spread, scale * spread, share * shape
                points.append(
                    np.hstack([project(*each) for each in enumerate(targets)])
                )
        points.append(points[-1].copy())  # wide enough for any low outlier
        points[-1][self.blocks[1]] = project(1, np.abs(left).max() / 5)
        return points

    def start(self, values: Array, seen: Mask, degree: Array) -> Array:
        """The fit that takes all responses as independent."""
        found: dict[bytes, tuple[float, Array, Array]] = {}

        def loss(x: Array) -> tuple[float, Array, Array]:
            if (key := x.tobytes()) not in found:
                u, jacobian = self.to_gumbel(x, values, seen)
                terms = gumbel_terms(u.value, weight := degree / degree.sum())
                value, scores, hessian = self.collect(u, jacobian, terms, weight)
                found[key] = -value.sum(), -scores.sum(0), -hessian
                if not (self.allows(x) and np.abs(hessian).max() < 1e100):
                    found[key] = np.inf, np.zeros(len(x)), np.eye(len(x))
            return found[key]

        with np.errstate(all="ignore"):
            best = min(self._guesses(values, seen), key=lambda x: loss(x)[0])
            if np.isinf(loss(best)[0]):
                raise UnavailableError(
                    "No start with a positive scale at every site was found. Give the "
                    "scale formula an intercept, or give start_params."
                )
            return optimize.minimize(
                lambda x: loss(x)[:2],
                best,
                method="trust-ncg",
                jac=True,
                hess=lambda x: loss(x)[2],
                options={"gtol": 1e-3, "maxiter": 50, "initial_trust_radius": 0.2},
            ).x
