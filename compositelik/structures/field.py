"""A spatial correlation on given sites: its matrices, regressions and draws."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from compositelik._linalg import back_substitute, chunks, stacked_cholesky
from compositelik._types import Array, Indices
from compositelik.densities.jet import Jet
from compositelik.errors import UnavailableError
from compositelik.structures.dependence import Dependence
from compositelik.structures.domains import BoxCox, Domain
from compositelik.structures.sites import Sites
from compositelik.structures.spatial import SpatialStructure, ellipse

# Fields of up to this many sites get dense matrices. Larger ones are drawn site by
# site, each given so many neighbours.
EXACT_SITES = 1000
DRAW_NEIGHBORS = 20
# Draws get at least this much variance of their own, so that sites may coincide.
RIDGE = 1e-9
SINGULAR = (
    "The correlation matrix is not positive definite at these parameters. Allow a "
    "nugget, or use a lower smoothness; on the whole globe, the exponential."
)


@cache
def _lower(size: int) -> tuple[Indices, Indices]:
    return np.tril_indices(size, -1)


def below_diagonal(size: int) -> tuple[Indices, Indices]:
    return _lower(size) if size < 200 else np.tril_indices(size, -1)


def unfold(entries: Array, size: int, diagonal: float) -> Array:
    """Symmetric matrices on the leading axes, from the entries below the diagonal."""
    row, column = below_diagonal(size)
    matrix = np.empty((size, size, entries.shape[-1]))
    matrix[row, column] = matrix[column, row] = entries
    matrix[np.diag_indices(size)] = diagonal
    return matrix


def regress_last(
    entries: Array, size: int, diagonal: float = 1.0
) -> tuple[Array, Array, Array]:
    """The weights (ending in 1) of the last variable's residual given the others, its
    variance, and the others' Cholesky factor. Raises ``LinAlgError`` if singular."""
    root = stacked_cholesky(unfold(entries, size, diagonal))
    weights = np.ones(root.shape[1:])
    weights[:-1] = -back_substitute(root[:-1, :-1], root[-1, :-1])
    return weights, root[-1, -1] ** 2, root[:-1, :-1]


def sparse_rows(values: Array, members: Indices, n: int) -> Any:
    """One row for each column of ``members``, where -1 must have the value zero."""
    size, rows = members.shape
    columns = np.maximum(members.T, 0).astype(np.int32).ravel()
    starts = np.arange(0, size * rows + 1, size, dtype=np.int32)
    return sparse.csr_array((values.T.ravel(), columns, starts), (rows, n))


class SparseRoot(NamedTuple):
    """The correlation matrix as ``nugget`` I + L L', where ``factor`` L = ``error``.

    The nugget is kept apart, since it would blunt each site's few neighbours.
    """

    factor: Any  # unit lower triangular, by rank
    error: Array
    rank: Indices
    nugget: float

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        smooth, own = rng.normal(size=(2, count, len(self.rank)))
        solved = spsolve_triangular(
            self.factor, (self.error * smooth).T, unit_diagonal=True
        )
        return solved[self.rank] + np.sqrt(self.nugget) * own.T

    def whitened(self, columns: Array) -> list[Array]:
        """Parts whose inner products add up to the covariances of ``columns``."""
        ranked = np.empty(columns.shape, order="F")
        ranked[self.rank] = columns
        solved = spsolve_triangular(
            self.factor.T, ranked, lower=False, unit_diagonal=True, overwrite_b=True
        )
        solved *= self.error[:, None]
        return [solved, np.sqrt(self.nugget) * columns]


class Field(Dependence):
    """Independent fields, whose sites stand in their ``order``."""

    def __init__(self, sites: Sites, structure: SpatialStructure) -> None:
        self.sites, self.structure, self.names = sites, structure, structure.names
        self.domains = structure.domains(sites.spacing, sites.extent)
        self.sizes = np.bincount(sites.field)
        self._search: Any = None
        self._root: tuple[bytes, Any] = b"", None

    def separation(self, first: Any, second: Any) -> Array:
        return self.sites.separation(first, second, self.structure.anisotropy)

    def correlation(self, params: Array, separation: Any, order: int) -> Jet:
        return self.structure.correlation(params, separation, order)

    def candidates(self, separation: Any, rough: Array, weight: Array) -> list[Array]:
        return self.structure.candidates(self.sites.spacing, self.sites.extent)

    def values(self, params: Array) -> dict[str, Any]:
        return self.structure.values(params)

    def idle(self, params: Array) -> list[int]:
        if params[0] == self.domains[0].lower:
            return list(range(len(params)))
        if self.values(params)["nugget"] == 1:
            return [i for i, name in enumerate(self.names) if name != "nugget"]
        return []

    def uncorrelated(self, params: Array) -> Array:
        """The boundary where sites are independent, which a search only creeps to."""
        point = params.copy()
        if self.structure.nugget is None:
            point[1] = 1.0
        else:
            point[0] = self.domains[0].lower
        return point

    def other_scales(self, params: Array) -> list[Array]:
        """Clustered sites can have one peak for each scale: within and between."""
        sites = self.sites
        if sites.spacing > 0.1 * sites.span / np.sqrt(self.sizes.max()):
            return []
        start = self.values(params) | {
            "nugget": 0.3,
            "smoothness": self.structure.exponential,
        }
        return [
            np.array([(start | {"range": reach})[name] for name in self.names])
            for reach in (3 * sites.spacing, sites.span / 10)
            if abs(np.log(reach / params[0])) > 1.5
        ]

    def is_faint(self, params: Array) -> bool:
        """Whether so little correlation could well be fitted to independent values."""
        rows = np.arange(0, len(self.sites), 1 + len(self.sites) // 1000)
        near = self.sites.nearest(self.sites.take(rows), 13)
        rho = self.correlation(params, self.separation(near, rows[None]), 0).value
        # The information on a correlation in each pair is about one.
        return (rho[(near >= 0) & (near != rows)] ** 2).sum() * len(self.sites) / len(
            rows
        ) < 2 * 9

    def scale_of(self, params: Array, estimate: float, error: float) -> Domain:
        """The interval scale of the range, or of a variance that grows with it.

        A field of d dimensions holds (side / range) ** d independent patches. As far
        as their number limits the precision, the error grows as range ** (1 + d / 2).
        """
        sides = self.sites.sides
        d = (
            min(
                np.count_nonzero(sides > params[0] / 10),
                2 if self.sites.spherical else 3,
            )
            or 1
        )
        patches = len(self.sizes) * (self.sites.span / np.sqrt(d) / params[0]) ** d
        share = min(6 / patches / max((error / estimate) ** 2, 1e-12), 1.0)
        return BoxCox(power=-max(share * d / 2, 1e-3), unit=float(estimate))

    def doubts(self, params: Array, upper: float, error: float) -> dict[str, bool]:
        """Whether the range is determined, given its upper limit and its error."""
        start, extent = "The data cannot determine range: ", self.sites.span
        long = params[0] > extent / 5
        if self.is_faint(params):
            return {f"{start}the sites show too little correlation for that.": True}
        if error > params[0] and not long:
            return {
                f"{start}its error exceeds it. Fixing smoothness or nugget helps.": True
            }
        if upper < extent:
            return {}
        reason = (
            "it may be far longer than the region. Model a trend in the mean, if there "
            "is one. Predictions inside the region are still sound."
        )
        return {start + reason: bool(long)}

    def remarks(self, params: Array) -> list[str]:
        if not self.structure.anisotropy:
            return []
        ratio, angle = ellipse(*params[-2:])
        return [
            f"The range is longest at {angle:.0f} degrees from the first axis towards "
            f"the second, where it is {ratio:.3g} times the shortest."
        ]

    def among(
        self, params: Array, members: Indices, order: int, sites: Sites | None = None
    ) -> Jet:
        """Correlations within each column of ``members``, below the diagonal.

        A member of -1 is absent, and correlated with none.
        """
        row, column = below_diagonal(len(members))
        local = (self.sites if sites is None else sites).take(members)
        apart = local.separation(row, column, self.structure.anisotropy)
        jet = self.correlation(params, apart, order)
        if members.min() < 0:
            present = (members[row] >= 0) & (members[column] >= 0)
            return Jet._make(each if each is None else each * present for each in jet)
        return jet

    def matrix(self, params: Array, members: Indices) -> Array:
        """The correlation matrix of each row of ``members``."""
        entries = self.among(params, members.T, 0).value
        return np.moveaxis(unfold(entries, members.shape[1], 1.0), -1, 0).copy()

    def whole_fields(self) -> list[Indices]:
        """The sites of each field, in rows of equal length."""
        starts, sizes = np.cumsum(self.sizes) - self.sizes, self.sizes
        return [starts[sizes == m, None] + np.arange(m) for m in np.unique(sizes)]

    def given_earlier(self, neighbors: int) -> Indices:
        """Columns of each site's nearest earlier sites, and last the site itself."""
        neighbors = min(neighbors, self.sizes.max() - 1)
        if self._search is None or len(self._search[1]) < neighbors:
            large = self.sizes.max() > EXACT_SITES  # then draws will need more
            self._search = self.sites.earlier_neighbors(
                max(neighbors, DRAW_NEIGHBORS * large)
            )
        own = np.arange(len(self.sites), dtype=np.int32)
        return np.vstack([self._search[1][:neighbors], own])

    def regressions(
        self,
        params: Array,
        members: Indices,
        nugget: float | None = None,
        sites: Sites | None = None,
    ) -> tuple[Array, Array]:
        """For each column, the weights and the variance of its last member's residual.

        ``nugget`` is the variance of each site alone, in place of the structure's.
        """
        own = self.values(params)["nugget"]
        diagonal = 1.0 if nugget is None else 1 - own + nugget
        weights, variance = np.empty(members.shape), np.empty(members.shape[1])
        for part in stacks(members):
            entries = self.among(params, members[:, part], 0, sites).value
            try:
                found = regress_last(entries, len(members), diagonal)
            except np.linalg.LinAlgError:
                raise UnavailableError(SINGULAR) from None
            weights[:, part], variance[part], _ = found
        return weights, variance

    def sparse_root(self, params: Array) -> SparseRoot:
        members, nugget = (
            self.given_earlier(DRAW_NEIGHBORS),
            self.values(params)["nugget"],
        )
        rank = self._search[0].astype(np.int32)
        weights, variance = self.regressions(params, members, max(nugget / 1000, RIDGE))
        sequence = np.argsort(rank)
        members = np.append(rank, np.int32(-1))[members]
        factor = sparse_rows(weights, members, len(rank))[sequence].tocsc()
        factor.eliminate_zeros()
        return SparseRoot(factor, np.sqrt(variance[sequence]), rank, 0.999 * nugget)

    def root(self, params: Array) -> Any:
        """A ``SparseRoot`` or, for small fields, each size's sites and dense roots."""
        key, root = self._root
        if key == params.tobytes():  # repeated draws are nearly always at one point
            return root
        if self.sizes.max() > EXACT_SITES:
            root = self.sparse_root(params)
        else:
            try:
                root = [
                    (
                        rows,
                        np.linalg.cholesky(
                            self.matrix(params, rows) + RIDGE * np.eye(rows.shape[1])
                        ),
                    )
                    for rows in self.whole_fields()
                ]
            except np.linalg.LinAlgError:
                raise UnavailableError(SINGULAR) from None
        self._root = params.tobytes(), root
        return root

    def draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        if isinstance(roots := self.root(params), SparseRoot):
            return roots.draw(count, rng)
        noise = rng.normal(size=(count, len(self.sites))).T
        for members, root in roots:
            noise[members] = root @ noise[members]
        return noise

    def whitened(self, params: Array, columns: Array) -> list[Array]:
        """Parts whose inner products add up to the covariances of ``columns``."""
        if isinstance(roots := self.root(params), SparseRoot):
            return roots.whitened(columns)
        parts = (root.mT @ columns[members] for members, root in roots)
        return [each.reshape(-1, columns.shape[1]) for each in parts]


def stacks(members: Indices) -> Iterator[slice]:
    """Parts of the columns whose matrices stay in the cache."""
    size = len(members)
    return chunks(members.shape[1], size=int(np.clip(100_000 // size**2, 200, 8192)))
