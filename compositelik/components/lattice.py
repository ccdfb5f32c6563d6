"""The neighbours of the sites of a lattice: from a grid, or from the user's matrix."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from compositelik._types import Array, Indices, Mask
from compositelik.errors import check_choice, check_count, listing

# The steps, in rows and columns, to each neighbour that comes later.
STEPS = {
    "rook": [(0, 1), (1, 0)],
    "queen": [(0, 1), (1, 0), (1, 1), (1, -1)],
    "row": [(0, 1)],
    "column": [(1, 0)],
    "diagonal": [(1, 1), (1, -1)],
}


def grid_adjacency(
    grid: Any = None, *, rows: Any = None, columns: Any = None, neighbors: str = "rook"
) -> Any:
    """The adjacency matrix of the cells of a rectangular grid.

    A cell that is left out does not exist, like a lake in a map of forest. For a
    cell that exists but was not observed, keep it and give its response as NaN.

    Parameters
    ----------
    grid : tuple or array_like of bool, optional
        The numbers of rows and columns, or a mask of the cells that exist. Cells
        come row by row, as in ``values.ravel()`` or ``values[mask]``.
    rows, columns : array_like, optional
        Instead of ``grid``: the place of each cell, in any order. These are whole
        numbers, and neighbours differ by one.
    neighbors : {"rook", "queen", "row", "column", "diagonal"}
        The four cells that share a side; those and the four diagonal ones; the two
        in the same row; the two in the same column; or the diagonal ones alone.

    Returns
    -------
    scipy.sparse.csr_array
        Symmetric, with a one for each pair of neighbours.

    Examples
    --------
    >>> import compositelik as cl
    >>> cl.grid_adjacency((2, 3)).sum(axis=1).tolist()
    [2.0, 3.0, 2.0, 2.0, 3.0, 2.0]
    >>> cl.grid_adjacency(rows=[0, 1, 5], columns=[0, 1, 5], neighbors="queen").nnz
    2
    """
    steps = STEPS[check_choice("neighbors", neighbors, STEPS)]
    if (grid is None) == (rows is None) or (rows is None) != (columns is None):
        raise ValueError("Give either grid, or both rows and columns.")
    row, column = _places(rows, columns) if grid is None else _cells(grid)
    width = column.max(initial=0) + 2  # a spare column keeps the rows apart
    key = row * width + column
    order = np.argsort(key, kind="stable")
    key = key[order]
    if (twice := np.flatnonzero(key[1:] == key[:-1])).size:
        both = np.column_stack([order[twice], order[twice + 1]])[:6]
        raise ValueError(
            f"rows and columns repeat a cell at positions {listing(both.tolist())}. "
            "Combine those rows."
        )
    found = []
    for down, right in steps:
        target = key + down * width + right
        place = np.searchsorted(key, target).clip(max=len(key) - 1)
        exists = key[place] == target
        found.append([order[exists], order[place[exists]]])
    ends = np.hstack(found)
    half = sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (len(key),) * 2)
    return half + half.T


def _cells(grid: Any) -> Any:
    values = np.asarray(grid)
    if values.shape == (2,):
        shape = [check_count("Each side of grid", side) for side in values.tolist()]
        return np.nonzero(np.ones(shape, dtype=bool))
    if values.ndim != 2 or values.dtype != bool:
        raise ValueError(
            "grid must be a shape, such as (30, 40), or a two-dimensional boolean "
            "mask. For the cells' coordinates, use rows and columns."
        )
    return np.nonzero(values)


def _places(rows: Any, columns: Any) -> list[Indices]:
    if np.ndim(rows) != 1 or np.shape(rows) != np.shape(columns):
        raise ValueError("rows and columns must each hold one number for each cell.")
    places = []
    for name, given in {"rows": rows, "columns": columns}.items():
        try:
            values = np.asarray(given, dtype=float)
        except (TypeError, ValueError):
            raise ValueError(
                f"{name} must hold a whole number for each cell, not labels such as "
                f"{listing(dict.fromkeys(map(str, given)), 3)}. Number them in their "
                "order on the ground."
            ) from None
        distinct, index = np.unique(values, return_inverse=True)
        gaps = np.diff(distinct)
        if not (
            np.isfinite(distinct).all() and (abs(gaps - gaps.round()) < 1e-6).all()
        ):
            raise ValueError(
                f"{name} must count whole cells, and none may be missing. Divide "
                "coordinates by the size of a cell."
            )
        places.append(
            np.append(0, gaps.round().clip(max=2).cumsum()).astype(int)[index]
        )
    return places


def read_adjacency(adjacency: Any, n: int) -> dict[str, Any]:
    """Checked sparse matrices, by the name of their interaction."""
    if isinstance(adjacency, list | tuple) and all(np.ndim(a) == 2 for a in adjacency):
        adjacency = dict(enumerate(adjacency, 1))
    if not isinstance(adjacency, Mapping):
        return {"interaction": _checked(adjacency, n, "adjacency")}
    if not adjacency:
        raise ValueError("adjacency is empty; give at least one matrix.")
    return {
        f"interaction.{key}": _checked(each, n, f"adjacency {key!r}")
        for key, each in adjacency.items()
    }


def _checked(given: Any, n: int, name: str) -> Any:
    try:
        dense = not sparse.issparse(given)
        matrix = np.asarray(given, dtype=float) if dense else given
    except (TypeError, ValueError):
        matrix = np.empty(())
    if matrix.shape != (n, n):
        found = f"has shape {matrix.shape}" if matrix.shape else "is no numeric matrix"
        raise ValueError(
            f"{name} {found}, but must be {n} by {n}: a row and a column for each row "
            "of the data, missing responses included. See grid_adjacency."
        )
    matrix = sparse.csr_array(matrix, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        raise ValueError(
            f"{name} has missing or infinite entries. Use 0 where two sites are not "
            "neighbours, and on the diagonal."
        )
    if (own := np.flatnonzero(matrix.diagonal())).size:
        raise ValueError(
            f"{name} makes sites their own neighbours, at positions "
            f"{listing(own[:9].tolist())}. Set its diagonal to zero."
        )
    if not matrix.nnz:
        raise ValueError(
            f"{name} has no neighbours at all, so its interaction cannot be "
            "identified. On a grid, the places of neighbours must differ by one."
        )
    gap = (matrix - matrix.T).tocoo()
    if (wrong := np.flatnonzero(abs(gap.data) > 1e-10 * abs(matrix.data).max())).size:
        i, j = gap.row[wrong[0]], gap.col[wrong[0]]
        raise ValueError(
            f"{name} is not symmetric: entry ({i}, {j}) is {matrix[i, j]:g} and "
            f"({j}, {i}) is {matrix[j, i]:g}, so no joint distribution has these "
            "conditionals. Do not standardise its rows; or use (W + W.T) / 2."
        )
    return (matrix + matrix.T) / 2 if gap.nnz else matrix


@dataclass(frozen=True)
class Lattice:
    """All sites, with one matrix for each interaction, and those that were observed."""

    layers: list[Any]
    observed: Indices

    @property
    def size(self) -> int:
        return self.layers[0].shape[0]

    @cached_property
    def hidden(self) -> Mask:
        return np.bincount(self.observed, minlength=self.size) == 0

    @cached_property
    def graph(self) -> Any:
        """Positive wherever two sites are neighbours in any layer."""
        return sum(map(abs, self.layers[1:]), abs(self.layers[0]))

    @cached_property
    def surrounded(self) -> Mask:
        """For each site, whether all of its neighbours were observed."""
        return self.graph @ self.hidden.astype(float) == 0

    @cached_property
    def inner(self) -> "Lattice":
        """The observed sites alone."""
        own = np.arange(len(self.observed))
        if np.array_equal(self.observed, np.arange(self.size)):
            return self
        return Lattice([w[self.observed][:, self.observed] for w in self.layers], own)

    def coupling(self, interactions: Array) -> Any:
        """The sum of the layers, each times its interaction."""
        parts = [w * value for w, value in zip(self.layers, interactions, strict=True)]
        return sum(parts[1:], parts[0])

    def spread(self, values: Array) -> Array:
        """Values of the observed sites on all sites, with zero for the others."""
        result = np.zeros((self.size, *values.shape[1:]))
        result[self.observed] = values
        return result

    def sums(self, values: Array) -> Array:
        """For each layer, the sum of ``values`` over each site's neighbours."""
        return np.array([layer @ values for layer in self.layers])
