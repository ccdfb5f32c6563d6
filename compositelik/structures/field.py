"""A spatial correlation on given sites, and draws from it."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from compositelik._linalg import chunks
from compositelik._types import Array, Indices
from compositelik.densities.jet import Jet
from compositelik.errors import UnavailableError
from compositelik.structures.dependence import Dependence
from compositelik.structures.sites import Sites
from compositelik.structures.spatial import SpatialStructure

# Fields of up to this many sites are drawn exactly, and larger ones site by site,
# each given so many neighbours.
EXACT_SITES = 1000
DRAW_NEIGHBORS = 20
# Draws get this much extra variance, so that sites may coincide.
RIDGE = 1e-10
SINGULAR = (
    "The correlation matrix is not positive definite at these parameters. Allow a "
    "nugget, or use a lower smoothness."
)


class Field(Dependence):
    """Independent fields, whose sites stand in their ``order``."""

    def __init__(self, sites: Sites, structure: SpatialStructure) -> None:
        self.sites, self.structure, self.names = sites, structure, structure.names
        self.domains = structure.domains(sites.spacing, sites.extent)
        self._factor: tuple[bytes, Any] = b"", None

    def separation(self, first: Any, second: Any) -> Array:
        return self.sites.separation(first, second, self.structure.anisotropy)

    def correlation(self, params: Array, separation: Any, order: int) -> Jet:
        return self.structure.correlation(params, separation, order)

    def candidates(self, separation: Any, rough: Array, weight: Array) -> list[Array]:
        return self.structure.candidates(self.sites.spacing, self.sites.extent)

    def values(self, params: Array) -> dict[str, Any]:
        return self.structure.values(params)

    def idle(self, params: Array) -> list[int]:
        if self.values(params)["nugget"] == 1:
            return [i for i, name in enumerate(self.names) if name != "nugget"]
        return list(range(1, len(params))) if params[0] == self.domains[0].lower else []

    def matrix(self, params: Array, members: Indices) -> Array:
        """The correlations among the sites on the last axis of ``members``."""
        size = members.shape[-1]
        row, column = np.tril_indices(size, -1)
        apart = self.separation(members[..., row], members[..., column])
        matrix = np.full((*members.shape, size), 1 + RIDGE)
        values = self.correlation(params, apart, 0).value
        matrix[..., row, column] = matrix[..., column, row] = values
        return matrix

    @cached_property
    def _neighbors(self) -> tuple[Indices, Indices]:
        return self.sites.earlier_neighbors(DRAW_NEIGHBORS)

    def _sparse_factor(self, params: Array) -> tuple[Any, Array]:
        """By rank: I less each site's regression on earlier ones, and its error."""
        (rank, near), n = self._neighbors, len(self.sites)
        members = np.column_stack([near, np.arange(n)])
        rows = np.empty(members.shape)
        for part in chunks(n, members.shape[1] ** 2, 100_000):
            present = members[part] >= 0
            both = present[:, :, None] & present[:, None]
            matrix = np.where(
                both, self.matrix(params, members[part]), np.eye(both.shape[1])
            )
            last = np.eye(both.shape[1])[None, :, -1:]
            rows[part] = np.linalg.solve(matrix, last)[..., 0]
        if not (rows[:, -1] > 0).all():
            raise np.linalg.LinAlgError
        row, column = np.nonzero(members >= 0)
        entries = rows[row, column] / rows[row, -1]
        place = rank[row].astype(np.int32), rank[members[row, column]].astype(np.int32)
        error = np.empty(n)
        error[rank] = rows[:, -1] ** -0.5
        return sparse.csc_array((entries, place), (n, n)), error

    def _roots(self, params: Array) -> Any:
        sizes = np.bincount(self.sites.field)
        if sizes.max() > EXACT_SITES:
            return self._sparse_factor(params)
        starts = np.cumsum(sizes) - sizes
        blocks = (starts[sizes == m, None] + np.arange(m) for m in np.unique(sizes))
        return [(b, np.linalg.cholesky(self.matrix(params, b))) for b in blocks]

    def draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        key, roots = self._factor
        if key != params.tobytes():  # repeated draws are nearly always at one point
            try:
                self._factor = _, roots = params.tobytes(), self._roots(params)
            except np.linalg.LinAlgError:
                raise UnavailableError(SINGULAR) from None
        noise = rng.normal(size=(count, len(self.sites))).T
        if isinstance(roots, list):
            for members, root in roots:
                noise[members] = root @ noise[members]
            return noise
        factor, error = roots
        solved = spsolve_triangular(factor, error[:, None] * noise, unit_diagonal=True)
        return solved[self._neighbors[0]]
