"""Parameter values and linear constraints, as users write them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import patsy

from compositelik._types import Array, Mask
from compositelik.base.design import Coordinates
from compositelik.errors import listing
from compositelik.inference.subspace import Constraints


def positions(wanted: Sequence[Any], names: list[str], argument: str) -> list[int]:
    place = {name: i for i, name in enumerate(names)}
    if unknown := [name for name in wanted if name not in place]:
        raise ValueError(
            f"{argument} names {listing(unknown)}, but the parameters are "
            f"{listing(names, 12)}."
        )
    return [place[name] for name in wanted]


def read_params(params: Any, names: list[str], argument: str = "params") -> Array:
    """A vector in the order of ``names``, from a vector or from values by name."""
    known = set(names)
    # Labels count unless those that match already stand in their places.
    named = isinstance(params, pd.Series) and any(
        label != name and label in known
        for label, name in zip(params.index, names, strict=False)
    )
    if named or isinstance(params, Mapping):
        positions(list(params.keys()), names, argument)
        if absent := [name for name in names if name not in params]:
            raise ValueError(f"{argument} has no value for {listing(absent)}.")
        params = params[names] if named else [params[name] for name in names]
    values = np.array(params, dtype=float, ndmin=1)
    if values.shape != (len(names),):
        raise ValueError(
            f"{argument} must hold {len(names)} values, for {listing(names, 12)}; "
            f"got shape {values.shape}."
        )
    return values


def parse_constraints(given: Any, names: list[str]) -> Constraints:
    """Read a dict, a string, an array or ``(R, q)``, the same under either engine."""
    if isinstance(given, Mapping | pd.Series):
        rows = np.zeros((len(given), len(names)))
        rows[range(len(given)), positions(list(given.keys()), names, "constraints")] = 1
        values = np.array([given[name] for name in given.keys()], float)  # noqa: SIM118
    else:
        try:
            parsed = patsy.DesignInfo(names).linear_constraint(given)
        except (patsy.PatsyError, ValueError, TypeError) as error:
            reason = str(error).split("\n")[0]
            raise ValueError(
                f"The constraints {given!r} cannot be read ({reason}). The parameters "
                f"are {listing(names, 12)}."
            ) from error
        rows, values = parsed.coefs, parsed.constants[:, 0]
    if not (np.isfinite(rows).all() and np.isfinite(values).all()):
        raise ValueError("constraints must hold finite numbers.")
    return Constraints(rows, values)


def independent(constraints: Constraints) -> Constraints:
    """Drop the constraints that the others imply; raise if they contradict."""
    if not len(constraints):
        return constraints
    size = np.abs(constraints.matrix).max(1)
    size[size == 0] = 1.0
    rows, values = constraints.matrix / size[:, None], constraints.values / size
    keep: list[int] = []
    span = np.empty((0, rows.shape[1]))
    for i, row in enumerate(rows):  # in order, so that earlier rows are the ones kept
        for _ in range(2):
            row = row - span @ row @ span
        if (length := np.linalg.norm(row)) > 1e-13:
            keep, span = [*keep, i], np.vstack([span, row / length])
    if len(keep) < len(rows):
        point = np.linalg.lstsq(rows[keep], values[keep])[0]
        if not np.allclose(rows @ point, values, atol=1e-12 * np.abs(values).max()):
            raise ValueError("The constraints contradict each other.")
    return Constraints(constraints.matrix[keep], constraints.values[keep])


def fixed_values(constraints: Constraints) -> tuple[Mask, Array]:
    """Which parameters the constraints determine, and a point that meets them."""
    p = constraints.matrix.shape[1]
    fixed, point = np.zeros(p, dtype=bool), np.zeros(p)
    used = constraints.matrix.any(0)
    if used.any():
        rows = constraints.matrix[:, used]
        basis = Constraints(rows, constraints.values).basis(np.ones(used.sum()))
        assert basis is not None
        fixed[used] = ~basis.any(1)
        point[used] = np.linalg.lstsq(rows, constraints.values)[0]
        single = np.count_nonzero(rows, axis=1) == 1
        point[np.abs(constraints.matrix[single]).argmax(1)] = constraints.values[
            single
        ] / rows[single].sum(1)
    return fixed, point


def in_working_coordinates(
    constraints: Constraints, coordinates: Coordinates
) -> Constraints:
    if not len(constraints):
        return constraints
    shift = constraints.matrix[:, : len(coordinates.origin)] @ coordinates.origin
    return Constraints(
        coordinates.working_rows(constraints.matrix), constraints.values - shift
    )
