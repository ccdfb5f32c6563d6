"""Pairs of discrete responses, joined by correlated latent normal variables.

A pair's density has a few arguments, which are *nodes*: the responses' own, such as
their linear predictors, and the correlation of the pair's class. Derivatives in the
parameters follow from those in the nodes by the chain rule.
"""

import copy
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from compositelik._linalg import chunks
from compositelik._types import Array, Indices
from compositelik.components.arrangement import Arrangement
from compositelik.components.cliques import Cliques
from compositelik.densities.jet import Jet
from compositelik.likelihoods.objective import Derivatives, Objective
from compositelik.likelihoods.responses import Counts, Responses

CHUNK = 16_000
# Fewer components than this are not worth a search for equal ones.
FEW_COMPONENTS = 2000


class Point(NamedTuple):
    """What one evaluation leaves for the scores: all weighted, by component."""

    key: bytes
    derivatives: Derivatives
    values: Array
    gradient: Array
    jacobian: Any


def dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def by_component(gradient: Array, nodes: Indices, jacobian: Any) -> Any:
    """The components' scores, from their gradients in the nodes."""
    width, m = nodes.shape
    entries = gradient.T.ravel(), nodes.T.ravel(), width * np.arange(m + 1)
    return sparse.csr_array(entries, (m, jacobian.shape[0])) @ jacobian


def _is_thin(matrix: Any) -> bool:
    """Whether rows are so nearly empty that sparse products beat dense ones."""
    return matrix.shape[1] > 8 * matrix.nnz / matrix.shape[0] + 16


def chain(hessian: Array, nodes: Indices, jacobian: Any) -> Array:
    """The sum over components of D' hessian D, for each one's rows D."""
    (width, m), p = nodes.shape, jacobian.shape[1]
    blocks = np.ascontiguousarray(hessian.transpose(2, 0, 1))
    if sparse.issparse(jacobian) and _is_thin(jacobian):
        rows, shape = jacobian[nodes.T.ravel()], (width * m,) * 2
        middle = sparse.bsr_array((blocks, np.arange(m), np.arange(m + 1)), shape)
        return (rows.T @ (middle.tocsr() @ rows)).toarray()
    total = np.zeros((p, p))
    for part in chunks(m, width * p, 150_000):
        rows = dense(jacobian[nodes.T[part].ravel()]).reshape(-1, width, p)
        total += rows.reshape(-1, p).T @ (blocks[part] @ rows).reshape(-1, p)
    return total


def _joint_codes(columns: Iterable[Any], most: float) -> Indices | None:
    """Number the combinations of values that occur; None if there are over ``most``."""
    codes: Any = 0
    for column in columns:
        own, values = pd.factorize(column)
        if len(values) <= most:
            codes, values = pd.factorize(codes * len(values) + own)
        if len(values) > most:
            return None
    return codes


class LatentPairs(Objective):
    """The value and its derivatives. x is the responses' parameters, then the rest."""

    def __init__(self, responses: Responses, layout: Arrangement, start: Array) -> None:
        self.responses, self.layout, self.initial = responses, layout, start
        self.dependence = layout.dependence
        self.first, self.second, self.weight = layout.components
        self.separations, self.pair_class = layout.classes
        self.n_own, self.n_obs = len(responses.domains), len(responses.y)
        self.domains = [*responses.domains, *self.dependence.domains]
        self.n_coef = self.n_own - sum(i < self.n_own for i, _ in self.bounded)
        self.n_units, self.mass = len(layout.sizes), 2 * float(self.weight.sum())
        self._last: Point | None = None

    def start(self) -> Array:
        return self.initial.copy()

    @cached_property
    def padded(self) -> Responses:
        """The responses with the blank that margins are paired with."""
        rows = np.append(np.arange(self.n_obs), 0)
        return self.responses.take(rows, np.append(self.responses.y, -1))

    @cached_property
    def _table(self) -> "tuple[LatentPairs, Indices] | None":
        """One of each set of equal components, with its total weight; and their sets.

        Categorical regressors leave few sets, however many pairs there are.
        """
        m = len(self.first)
        if m < FEW_COMPONENTS or self.pair_class.max() > m / 2:
            return None
        if (kind := _joint_codes(self.padded.traits(), self.n_obs / 2)) is None:
            return None
        both = kind[self.first] * len(kind) + kind[self.second]
        if (cell := _joint_codes([both, self.pair_class], m / 2)) is None:
            return None
        if 12 * cell.max() > m and self._cliques:  # which are that much cheaper a pair
            return None
        table, chosen = copy.copy(self), np.empty(cell.max() + 1, np.intp)
        chosen[cell] = np.arange(m)
        # One observation stands for its kind, so that pairs share the work on it.
        like = np.empty(kind.max() + 1, np.intp)
        like[kind] = np.arange(len(kind))
        table.first, table.second = (
            like[kind[each[chosen]]] for each in (self.first, self.second)
        )
        table.pair_class = self.pair_class[chosen]
        table.weight = np.bincount(cell, self.weight)
        vars(table).update(_table=None, _cliques=[])
        return table, cell

    @cached_property
    def _cliques(self) -> list[Cliques]:
        many = isinstance(self.responses, Counts) and len(self.first) >= FEW_COMPONENTS
        return self.layout.cliques if many else []

    @property
    def _distinct(self) -> "LatentPairs":
        return self._table[0] if self._table else self

    def correlations(self, x: Array, order: int) -> Jet | None:
        """By class, with a zero for the margins; None outside the domain."""
        rest = x[self.n_own :]
        if not (self.in_domain(x) and self.dependence.is_admissible(rest)):
            return None
        found = self.dependence.correlation(rest, self.separations, order)
        if not self.responses.is_admissible(x, found.value):
            return None
        return found._replace(value=np.append(found.value, 0.0))

    def is_admissible(self, x: Array) -> bool:
        return self.correlations(x, 0) is not None

    def jacobian(self, responses: Responses, rho: Jet) -> Any:
        """The nodes' derivatives; sparse if that saves much."""
        design, slopes = responses.linear[0], np.pad(rho.gradient.T, ((0, 1), (0, 0)))
        n, p = design.shape[0], len(self.domains)
        if p > 8 * design.nnz / n + 16 or (n * p > 1e6 and design.nnz < n * p / 3):
            return sparse.block_diag([design, sparse.csr_array(slopes)], format="csr")
        result = np.zeros((n + len(slopes), p))
        result[:n, : self.n_own], result[n:, self.n_own :] = design.toarray(), slopes
        return result

    def nodes(
        self, responses: Responses, first: Any, second: Any, kind: Any
    ) -> Indices:
        own = responses.nodes(first, second)
        return np.array([*own, kind + len(responses.linear[1])])

    def own_nodes(self, part: Any) -> Indices:
        members = self.first[part], self.second[part], self.pair_class[part]
        return self.nodes(self.padded, *members)

    def _jets(
        self, x: Array, rho: Jet, order: int, chosen: Indices | None = None
    ) -> Iterator[tuple[Any, Jet]]:
        arguments = self.padded.arguments(x)
        count = len(self.first if chosen is None else chosen)
        for run in chunks(count, size=self.responses.chunk):
            part = run if chosen is None else chosen[run]
            members = self.first[part], self.second[part]
            correlation = rho.value[self.pair_class[part]]
            yield part, self.padded.pairs(arguments, *members, correlation, order)

    def value(self, x: Array) -> float:
        if (rho := self.correlations(x, 0)) is None:
            return -np.inf
        if self._distinct._cliques and (found := self.derivatives(x)):
            return found.value
        weight, jets = self._distinct.weight, self._distinct._jets(x, rho, 0)
        return float(sum(weight[part] @ jet.value for part, jet in jets))

    def _add_cliques(
        self,
        x: Array,
        rho: Jet,
        jacobian: Any,
        values: Array,
        gradient: Array,
        hessian: Array,
    ) -> Indices:
        """Fill in the components that cliques can serve, and return the others."""
        assert isinstance(self.padded, Counts)
        left, n = np.ones(len(values), dtype=bool), len(self.padded.y)
        for cliques, jet in self.padded.clique_jets(x, self._cliques, rho.value):
            part, forward = cliques.components, cliques.forward
            weight, (own, *rest) = self.weight[part], jet.gradient
            values[part], left[part] = weight * jet.value.take(forward), False
            slopes = [own.take(forward), own.take(cliques.backward)]
            for row, slope in zip(
                gradient, slopes + [each.take(forward) for each in rest], strict=True
            ):
                row[part] = weight * slope
            rows = dense(jacobian[cliques.members.ravel()])
            shared = dense(jacobian[[n, n + 1 + cliques.kind]])
            among = jet.among @ rows.reshape(*cliques.members.shape, -1)
            mixed = (jet.mixed.reshape(2, -1) @ rows).T @ shared
            hessian += rows.T @ among.reshape(rows.shape) + mixed + mixed.T
            hessian += shared.T @ jet.rest @ shared
        return np.flatnonzero(left)

    def _evaluate(self, x: Array) -> Point | None:
        if (last := self._last) is not None and last.key == x.tobytes():
            return last
        if (rho := self.correlations(x, 2)) is None:
            return None
        jacobian, m = self.jacobian(self.padded, rho), len(self.first)
        values, hessian = np.empty(m), np.zeros((len(x), len(x)))
        gradient = np.empty((len(self.own_nodes(slice(0))), m))
        left = None
        if self._cliques:
            left = self._add_cliques(x, rho, jacobian, values, gradient, hessian)
        for part, jet in self._jets(x, rho, 2, left):
            weight = self.weight[part]
            values[part], gradient[:, part] = weight * jet.value, weight * jet.gradient
            hessian += chain(weight * jet.hessian, self.own_nodes(part), jacobian)
        totals = np.zeros(jacobian.shape[0])
        for part in chunks(m, size=max(len(totals), CHUNK)):
            nodes = self.own_nodes(part).ravel()
            totals += np.bincount(nodes, gradient[:, part].ravel(), len(totals))
        if rho.hessian is not None:
            by_class = totals[-len(rho.value) : -1]
            hessian[self.n_own :, self.n_own :] += rho.hessian @ by_class
        if not np.isfinite(hessian).all():
            return None
        found = Derivatives(float(values.sum()), totals @ jacobian, hessian)
        self._last = last = Point(x.tobytes(), found, values, gradient, jacobian)
        return last

    def derivatives(self, x: Array) -> Derivatives | None:
        point = self._distinct._evaluate(x)
        return point and point.derivatives

    def point(self, x: Array) -> Point:
        if (last := self._last) is not None and last.key == x.tobytes():
            return last
        found = self._distinct._evaluate(x)
        assert found is not None
        if self._table:
            table, cell = self._table
            share = self.weight / table.weight[cell]
            values, gradient = found.values[cell], found.gradient.take(cell, 1)
            found = found._replace(values=values * share, gradient=gradient * share)
            self._last = found
        return found

    def score(self, x: Array) -> Array:
        return self._distinct.point(x).derivatives.score.copy()

    def summed_scores(self, x: Array, owner: Indices, size: int) -> Array:
        """The components' scores, summed by owner; one of ``size`` is left out."""
        point, total = self.point(x), np.zeros((size + 1, len(x)))
        for part in chunks(len(owner), size=max(size, CHUNK)):
            scores = by_component(
                point.gradient[:, part], self.own_nodes(part), point.jacobian
            )
            m = scores.shape[0]
            adding = np.ones(m), owner[part], np.arange(m + 1)
            total += dense(sparse.csc_array(adding, (size + 1, m)) @ scores)
        return total[:-1]

    def _owners(self) -> tuple[Indices, int]:
        if self.layout.by_observation:
            return np.where(
                self.second < self.n_obs, self.second, self.first
            ), self.n_obs
        return self.layout.unit[self.first], self.n_units

    def contributions(self, x: Array) -> Array:
        owner, size = self._owners()
        return np.bincount(owner, self.point(x).values, size)

    def scores(self, x: Array) -> Iterable[Array]:
        return [self.summed_scores(x, *self._owners())]

    def sensitivity(self, x: Array) -> Array:
        """From the components' squared scores, whose expectation it is."""
        point, total = self.point(x), np.zeros((len(x), len(x)))
        for part in chunks(len(self.first), size=CHUNK):
            scaled = point.gradient[:, part] / np.sqrt(self.weight[part].clip(1e-300))
            scores = by_component(scaled, self.own_nodes(part), point.jacobian)
            total += dense(scores.T @ scores)
        return total

    def weighted_products(self, marks: Array) -> Array:
        terms = self.weight * marks[self.first] * np.append(marks, 1)[self.second]
        paired = len(self.layout.pairs.first)
        return np.array([terms[paired:].sum(), terms[:paired].sum(), 0])
