"""The best linear prediction of a field at new sites."""

import numpy as np
from scipy import linalg

from compositelik._linalg import chunks
from compositelik._types import Array
from compositelik.errors import UnavailableError
from compositelik.structures.field import RIDGE, SINGULAR, Field
from compositelik.structures.sites import Sites

# Fields of up to this many sites are predicted from all of them.
ALL_SITES = 2000


def krige(
    field: Field, params: Array, rows: Array, new: Sites, neighbors: int | None
) -> tuple[Array, Array]:
    """Each of ``rows`` of values at the field's sites, carried to the new ones; and
    the share of a new response's variance that is left.

    A new site whose field is -1 is related to none.
    """
    carried, left = np.zeros((len(rows), len(new))), np.ones(len(new))
    both, n = field.sites.joined(new), len(field.sites)
    nugget = field.values(params)["nugget"] + RIDGE
    if neighbors is None and field.sizes.max() <= ALL_SITES:
        for label in np.unique(new.field[new.field >= 0]):
            own, targets = (
                np.flatnonzero(s.field == label) for s in (field.sites, new)
            )
            matrix = field.matrix(params, own[None])[0] + RIDGE * np.eye(len(own))
            try:
                root = linalg.cholesky(matrix, lower=True)
            except np.linalg.LinAlgError:
                raise UnavailableError(SINGULAR) from None
            whitened = linalg.solve_triangular(root, rows[:, own].T, lower=True)
            for part in chunks(len(targets), len(own)):
                at = targets[part]
                apart = both.separation(
                    own[:, None], n + at, field.structure.anisotropy
                )
                cross = field.correlation(params, apart, 0).value
                cross = linalg.solve_triangular(root, cross, lower=True)
                carried[:, at], left[at] = whitened.T @ cross, 1 - (cross**2).sum(0)
        return carried, left
    known = np.flatnonzero(new.field >= 0)
    for part in chunks(len(known), size=50_000):
        at = known[part]
        near = field.sites.nearest(new.take(at), neighbors or 40)
        members = np.vstack([near, n + at])
        weights, left[at] = field.regressions(params, members, nugget, both)
        for row, values in zip(carried, rows, strict=True):
            row[at] = -(weights[:-1] * values[near]).sum(0)
    return carried, left
