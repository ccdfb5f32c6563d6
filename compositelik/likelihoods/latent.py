"""What inference needs of latent pairs: deletions, simulation and the full law."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from compositelik._linalg import chunks, gram_roots
from compositelik._types import Array, Indices
from compositelik.components.arrangement import Arrangement, cells_of
from compositelik.errors import UnavailableError, listing
from compositelik.likelihoods.integrated import IntegratedLikelihood, rough_seconds
from compositelik.likelihoods.latent_pairs import (
    CHUNK,
    LatentPairs,
    by_component,
    dense,
)
from compositelik.likelihoods.leverage import (
    allow_for_curvature,
    enlarge_scores,
    whitener,
    worth,
)
from compositelik.likelihoods.objective import Deletions, Objective, ScoreBlocks
from compositelik.likelihoods.responses import Counts, Responses
from compositelik.likelihoods.structured import Structured
from compositelik.structures.dependence import Serial
from compositelik.structures.domains import (
    Arcsine,
    Autocorrelation,
    Between,
    Closed,
    Domain,
    curve_length,
)


class LatentObjective(LatentPairs, Structured):
    """The pairwise likelihood of ``PairwiseOrdinal`` and ``PairwiseGLMM``."""

    exact_moments = False
    lone_cov_type = "simulation"

    def __init__(self, responses: Responses, layout: Arrangement, start: Array) -> None:
        super().__init__(responses, layout, start)
        self.has_variance = isinstance(responses, Counts)
        self.is_crossed = bool(layout.crossings)
        # Beside a variance, an exchangeable rho adds an effect for each observation.
        self.one_effect = (
            self.dependence.one_effect and len(self.domains) == self.n_coef + 1
        )
        if layout.by_observation:
            self.series_sizes = layout.sizes
        self.place_in_space()
        self.repetitions = 400 if len(self.first) <= 100_000 else 100
        self.batch = int(np.clip(2_000_000 // self.n_obs, 1, 400))

    def begin_at(self, start: Array) -> None:
        """Set the start, which also shows whether a series is long enough for HAC."""
        self.initial, domain = start, self.domains[-1]
        gap = domain.typical if isinstance(domain, Autocorrelation) else 0
        if self.layout.in_time and self.n_obs * (1 - abs(start[-1]) ** gap) >= 1000:
            self.lone_cov_type, self.lone_is_calibrated = "hac", False

    def rivals(self, x: Array) -> list[Array]:
        """An empty cell lets the likelihood creep up until a correlation is one."""
        curvature, points = (
            -self.point(x).derivatives.hessian.diagonal(),
            super().rivals(x),
        )
        for i, domain in self.bounded:
            gap = 1 - abs(x[i])
            flat = curvature[i] * gap**2 < 1e-4 * self.weight.mean()
            if isinstance(domain, Between) and domain.margin < gap < 0.5 and flat:
                points.append(x.copy())
                points[-1][i] = np.sign(x[i]) * (1 - domain.margin / 2)
        return points

    def check_identified(self, constraints: Array) -> None:
        domain = self.domains[-1]
        if isinstance(domain, Autocorrelation) and not 0.05 < domain.typical < 1e4:
            raise ValueError(
                f"The typical gap in time is {domain.typical:.3g} steps, so the "
                "correlation over one step is too near 0 or 1 to be represented. "
                "Set time_step to about the typical gap."
            )

    def alerts(self, x: Array) -> list[str]:
        rest, found = x[self.n_own :], []
        names = np.array(self.dependence.names)
        extreme = [
            isinstance(domain, Between) and abs(value) > 1 - 2 * domain.margin
            for domain, value in zip(self.dependence.domains, rest, strict=True)
        ]
        if any(extreme) and not self.has_variance:
            found.append(
                f"Empty cells drive {listing(names[extreme].tolist())} to its bound: "
                "some combination of levels never occurs in a pair. Merge rare levels."
            )
        return found + super().alerts(x)

    def interval_scale(self, x: Array, i: int, error: float) -> Domain:
        if isinstance(self.dependence, Serial) and i == self.n_own:
            counts = np.bincount(self.pair_class)[: len(self.separations)]
            if self.separations[0] == 1 and counts[0] >= counts.max() / 2:
                return Arcsine(self.domains[i].lower, 1.0)
            if len(counts) > 1:
                return curve_length(self.domains[i].lower, self.separations, counts)
        return super().interval_scale(x, i, error)

    def standardized_residuals(self, x: Array) -> Array:
        return self.responses.standardized(x)

    def ordered_scores(self, x: Array) -> Array:
        if self.is_crossed:
            raise UnavailableError("Crossed groups have no order in time or space.")
        return super().ordered_scores(x)

    @cached_property
    def location(self) -> tuple[Any, Array]:
        """The design of the latent means, and its columns as directions in x."""
        design, directions = self.responses.location()
        return design, np.pad(directions, ((0, len(self.dependence.names)), (0, 0)))

    @cached_property
    def degree(self) -> Array:
        """The total weight of each observation's components."""
        members, size = (self.first, self.second), self.n_obs + 1
        return np.sum([np.bincount(m, self.weight, size) for m in members], 0)[:-1]

    def bias_given(
        self, x: Array, basis: Array | None, cov: Callable[[], Array]
    ) -> Array:
        """The latent covariances lose those of the fitted means, as in REML."""
        (design, directions), point = self.location, self.point(x)
        read = np.linalg.pinv(directions)
        means = np.vstack(
            [design @ gram_roots((read @ cov() @ read.T)[None])[0], 0 * read[:, 0]]
        )
        own, rho = np.vecdot(means, means), self.correlations(x, 0)
        assert rho is not None
        variance = x[self.n_coef] if self.has_variance else 1.0
        pull = np.zeros(len(x))
        for part in chunks(len(self.layout.pairs.first), size=CHUNK):
            first, second = self.first[part], self.second[part]
            lost = (own[first] + own[second]) / 2
            shared = np.vecdot(means[first], means[second])
            gradient = point.gradient[:, part]
            change = (rho.value[self.pair_class[part]] * lost - shared) * gradient[-1]
            change = (
                change / (variance or np.inf) - self.has_variance * lost * gradient[-2]
            )
            scores = by_component(gradient, self.own_nodes(part), point.jacobian)
            pull += (change / self.weight[part]) @ scores
        frame = whitener(self.sensitivity(x), basis)
        return frame @ (pull @ frame)

    def mean_variances(self, x: Array, law: Array) -> Array:
        """As if the latent variables were seen with normal errors."""
        (design, directions), k = self.location, self.n_coef
        info = self.responses.information(x)
        rows = dense(design) * (info * self.degree)[:, None]
        rows = np.linalg.solve(design.T @ rows, rows.T)
        fitted, true = (x[k], law[k]) if self.has_variance else (1.0, 1.0)
        draws = self.dependence.draw(law[self.n_own :], 100, np.random.default_rng(0))
        total = true * np.mean((rows @ draws) ** 2, axis=1)
        noise = 1 / info - fitted if self.has_variance else 0.3 * info
        return np.abs(directions[:k]) @ (total + rows**2 @ noise)

    def _enlarged(
        self, x: Array, basis: Array | None, scores: Array, level: Indices
    ) -> Deletions:
        """Enlarge the latent means' scores by leverage, and the rest by the average."""
        n, (design, directions) = len(scores), self.location
        degree = self.degree
        info = self.responses.information(x) * degree
        rows = sparse.csr_array(sparse.diags_array(np.sqrt(info)) @ design)
        enlarged = scores * n / (n - 1)
        hessian = dense(self.point(x).derivatives.hessian)
        try:
            frame = whitener(-hessian, basis)
        except UnavailableError:  # away from the maximum, as in a score test
            hessian = -self.sensitivity(x)
            frame = whitener(-hessian, basis)
        rest = slice(self.n_coef, None)
        enlarged = allow_for_curvature(enlarged, -hessian, frame, rest, n)
        counts = (worth(np.bincount(level, degree)),) * 2
        if basis is not None:  # the directions of the means that are left free
            outside = directions - basis @ np.linalg.lstsq(basis, directions)[0]
            _, values, vectors = np.linalg.svd(outside, full_matrices=False)
            free = vectors[values < 1e-8].T
            rows, directions = sparse.csr_array(rows @ free), directions @ free
        if not directions.size:
            return Deletions(lambda: [enlarged], directions, counts)
        order = np.argsort(level, kind="stable")
        members = np.split(order, np.cumsum(np.bincount(level))[:-1])
        small = rows.toarray() if rows.shape[1] <= 40 else rows

        def traces(inverse: Array) -> Array:
            own = np.bincount(level, np.ravel(((small @ inverse) * small).sum(1)))
            return np.array([own, 0 * own])

        def matrices(units: Indices) -> Array:
            return np.array([dense((r := small[members[i]]).T @ r) for i in units])

        # The leverage is rough. Acting on estimates in units of their errors, it cannot
        # carry a vague direction's error into a precise one.
        total = dense(small.T @ small)
        values, axes = linalg.eigh(-directions.T @ hessian @ directions, total)
        root = axes * np.sqrt(np.abs(values)) @ axes.T
        read = frame @ frame.T @ np.linalg.pinv(directions).T @ total @ root @ total
        found = enlarge_scores(scores @ read, total, None, traces, matrices)
        extra = next(iter(found.scores())) - enlarged @ read
        enlarged -= (
            np.linalg.solve(total @ root @ total, extra.T).T @ directions.T @ hessian
        )
        return Deletions(
            lambda: [enlarged], directions @ found.blind, (found.worth[0], counts[1])
        )

    def deletions(self, x: Array, basis: Array | None) -> Deletions:
        unit = self.layout.unit
        scores = self.summed_scores(x, unit[self.first], self.n_units)
        return self._enlarged(x, basis, scores, unit)

    def crossed_scores(
        self, x: Array, basis: Array | None, enlarged: bool
    ) -> list[Deletions]:
        found = []
        for level in (*self.layout.crossings, cells_of(self.layout.crossings)):
            size = level.max() + 1
            first, second = level[self.first], np.append(level, size)[self.second]
            scores = self.summed_scores(x, first, size)
            scores += self.summed_scores(
                x, np.where(first == second, size, second), size
            )
            plain = Deletions([scores].copy, np.empty((len(x), 0)), (size, size))
            found.append(self._enlarged(x, basis, scores, level) if enlarged else plain)
        return found

    def repeated(self, counts: Indices) -> Objective:
        pairs, times = self.layout.pairs, counts[self.layout.unit]
        weight = self.weight * times[self.first]
        kept, m = weight > 0, len(pairs.first)
        fewer = replace(
            pairs,
            first=pairs.first[kept[:m]],
            second=pairs.second[kept[:m]],
            weight=weight[:m][kept[:m]],
            margin=pairs.margin[kept[m:]],
            margin_weight=weight[m:][kept[m:]],
        )
        return type(self)(
            self.responses, replace(self.layout, pairs=fewer), self.initial
        )

    def variability_blocks(self, x: Array) -> ScoreBlocks:
        raise UnavailableError(
            "The exact J needs four-dimensional integrals; cov_type='simulation' "
            "estimates it."
        )

    def draw(self, x: Array, count: int, rng: np.random.Generator) -> Indices:
        latent = self.dependence.draw(x[self.n_own :], count, rng)
        return self.responses.draw(x, latent, rng)

    def _with_responses(self, x: Array, y: Indices) -> "LatentObjective":
        return type(self)(self.responses.take(slice(None), y), self.layout, x)

    def simulated(self, x: Array, rng: np.random.Generator) -> Objective:
        return self._with_responses(x, self.draw(x, 1, rng)[:, 0])

    def simulated_scores(self, x: Array, rng: np.random.Generator, size: int) -> Array:
        return self._simulated_sums(x, rng, size, np.zeros_like(self.first))

    def prior_variability(self, x: Array, seconds: float) -> ScoreBlocks | None:
        size, owner = -(-1000 // self.n_units), self.layout.unit[self.first]
        if 5e-7 * size * len(owner) > seconds:
            return None
        x, rng = self.law(x), np.random.default_rng(0)
        # Large groups of varied counts repeat too few pairs for the data sets to share.
        varied = len(owner) > 25 * self.n_obs and self.responses.y.max() > 5
        if varied and self._distinct._cliques:
            sets = (self._with_responses(x, y) for y in self.draw(x, size, rng).T)
            scores = np.vstack([s.summed_scores(x, owner, self.n_units) for s in sets])
        else:
            scores = self._simulated_sums(x, rng, size, owner)
        return [scores / np.sqrt(size)].copy

    def _simulated_sums(
        self, x: Array, rng: np.random.Generator, size: int, owner: Indices
    ) -> Array:
        """For each owner of components and each of ``size`` data sets, its score.

        Responses repeat, so each pair is evaluated once for each outcome that it has.
        """
        drawn = np.vstack([self.draw(x, size, rng), np.full(size, -1)])
        values, levels = pd.factorize(drawn.ravel())
        rows = np.repeat(np.arange(len(drawn)), size)
        kind, keys = pd.factorize(rows * len(levels) + values)
        kind, (rows, values) = kind.reshape(drawn.shape), np.divmod(keys, len(levels))
        kinds, rho = self.padded.take(rows, levels[values]), self.correlations(x, 1)
        assert rho is not None
        arguments, jacobian = kinds.arguments(x), self.jacobian(kinds, rho)
        total = np.zeros(((owner.max() + 1) * size, len(x)))
        for part in chunks(len(self.first), size, 400_000):
            joint = kind[self.first[part]] * len(keys) + kind[self.second[part]]
            codes, distinct = pd.factorize(joint.ravel())
            classes = np.empty(len(distinct), dtype=np.intp)
            classes[codes.reshape(joint.shape)] = self.pair_class[part, None]
            first, second = np.divmod(distinct, len(keys))
            gradient = np.hstack(
                [
                    kinds.pairs(
                        arguments,
                        first[at],
                        second[at],
                        rho.value[classes[at]],
                        1,
                        True,
                    ).gradient
                    for at in chunks(len(distinct), size=kinds.chunk)
                ]
            )
            nodes = self.nodes(kinds, first, second, classes)
            scores = dense(by_component(gradient, nodes, jacobian))
            place = (owner[part, None] * size + np.arange(size)).ravel(), codes
            entries = np.repeat(self.weight[part], size), place
            total += sparse.coo_array(entries, (len(total), len(distinct))) @ scores
        return total

    def joint_seconds(self) -> float:
        if not self.one_effect:
            return 0.0
        count = max(2000, 100 * len(self.domains)) / self.n_units + 1
        return count * (5e-3 + 3e-6 * len(self.first) + self.full_seconds() / 6)

    def full_seconds(self) -> float:
        cost = rough_seconds(self.n_obs, self.n_units, len(self.domains))
        return cost * self.one_effect

    def full(self) -> Objective:
        if not self.one_effect:
            raise UnavailableError(
                "The full likelihood is an integral over up to "
                f"{self.dependence.dimension(self.layout.sizes):,} correlated latent "
                "variables at once; the MLE is computed only where there is one."
            )
        design, constant = self.responses.linear
        domains, start = self.responses.domains, self.initial.copy()
        if self.has_variance:  # one argument for each observation, not one for all
            rows = np.minimum(np.arange(2 * self.n_obs), self.n_obs)
            design, constant = design[rows], constant[rows]
        else:
            design = sparse.block_diag([design, np.ones((self.n_obs, 1))], format="csr")
            constant = np.append(constant, np.zeros(self.n_obs))
            domains, start[-1] = [*domains, LOADING], np.clip(start[-1], 0.01, 0.95)
        return IntegratedLikelihood(
            self.responses.given_effect(),
            design,
            constant,
            self.layout.sizes,
            domains,
            self.n_coef,
            start,
        )


LOADING = Closed(0.0, 1 - 1e-6)


def moment_starts(
    objective: LatentObjective, own: Array
) -> Iterator[tuple[float, Any]]:
    """Starting points and their merits, from the residuals of a fit of the margins."""
    responses, dependence = objective.responses, objective.dependence
    pairs, apart = objective.layout.pairs, objective.separations
    m, (residual, precision) = len(pairs.first), responses.latent_residuals(own)
    weight = objective.weight[:m] * precision[pairs.first] * precision[pairs.second]
    products = weight * residual[pairs.first] * residual[pairs.second]
    cross, total = (
        np.bincount(objective.pair_class[:m], v) for v in (products, weight)
    )
    # What the responses' own noise does not explain is latent variance.
    excess = (precision**2 @ residual**2 - precision.sum()) / (precision @ precision)
    scale = (
        max(excess, cross.sum() / total.sum(), 0.05) if objective.has_variance else 1
    )
    for rest in dependence.candidates(apart, cross / total / scale, total):
        rho = scale * dependence.correlation(rest, apart, 0).value
        start = np.append(own, rest)
        if objective.has_variance:
            start[objective.n_coef] = min(scale, 20)
        yield float(2 * cross @ rho - total @ rho**2), start
