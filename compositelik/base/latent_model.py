"""What the models of discrete responses with latent correlation share."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from compositelik._types import Array, Indices
from compositelik.base import places
from compositelik.base.description import Description, Layout
from compositelik.base.design import Coordinates
from compositelik.base.families import (
    fit_margins,
)
from compositelik.base.intake import Sample, read_sample
from compositelik.base.model import CompositeLikelihoodModel
from compositelik.base.nesting import named_embedding
from compositelik.base.timeline import keep_positions, read_series
from compositelik.components.arrangement import Arrangement
from compositelik.errors import check_choice, check_count, listing
from compositelik.likelihoods.latent import LatentObjective, moment_starts
from compositelik.likelihoods.responses import Responses
from compositelik.structures.covariance import STRUCTURES
from compositelik.structures.dependence import Tabulated
from compositelik.structures.field import Field
from compositelik.structures.spatial import SPATIAL

ON_OCCASIONS = ("ar1", "toeplitz", "unstructured")
# The name of times that only record where the rows of a subset stood.
POSITIONS = "compositelik_position"


def _structure(cov_struct: Any, wide: bool, given: set[str], in_groups: str) -> Any:
    """The structure that was asked for, or that the options imply."""
    if cov_struct is None:
        if wide or "coords" in given:
            return "unstructured" if wide else places.read_structure("exponential")
        if not given & {"time", "groups", "max_lag"}:
            raise ValueError(
                "Say how the responses are correlated: give groups, time or coords, "
                "or cov_struct='ar1' for one series in the order of its rows."
            )
        return in_groups if given & {"time", "groups"} == {"groups"} else "ar1"
    if isinstance(cov_struct, str):
        check_choice("cov_struct", cov_struct, [*STRUCTURES, *SPATIAL])
        if cov_struct in STRUCTURES:
            return cov_struct
    return places.read_structure(cov_struct)


def _check_options(kind: Any, wide: bool, given: set[str]) -> None:
    """Refuse what the structure needs and lacks, or would ignore."""
    takes, needs = {"groups", "time", "max_lag", "pairs"}, {"groups"}
    what = f"cov_struct={getattr(kind, 'label', kind)!r}"
    if wide:
        takes, needs, what = {"max_lag"}, set(), "An endog of several columns"
        if not isinstance(kind, str):
            raise ValueError("A spatial cov_struct needs one response in each row.")
    elif not isinstance(kind, str):
        takes = {"groups", "pairs", "coords", "neighbors", "max_dist", "metric"}
        needs = {"coords"}
    elif kind in ("ar1", "toeplitz"):
        takes, needs = takes | {"time_step"}, set()
    elif kind == "effects":
        takes, what = takes - {"time"}, "An effect shared by group"
    if needs - given:
        raise ValueError(f"{what} needs {needs.pop()}.")
    if extra := sorted(given - takes):
        raise ValueError(f"{what} has no use for {listing(extra)}; leave it out.")
    if "pairs" in given and (
        extra := sorted(given & {"max_lag", "neighbors", "max_dist"})
    ):
        raise ValueError(f"pairs is used exactly as given; leave {extra[0]} out.")


class LatentModel(CompositeLikelihoodModel):
    """Discrete responses, each driven by one of several correlated normal variables."""

    _row_options: ClassVar[tuple[str, ...]] = ("groups", "time", "coords")
    # The structure for groups alone.
    _in_groups: ClassVar[str]

    def _read(
        self,
        endog: Any,
        exog: Any,
        missing: str,
        options: dict[str, Any],
        **extras: Any,
    ) -> tuple[Sample, dict[str, Any]]:
        """The sample, and the options that remain once it holds those by row."""
        wide = np.ndim(endog) == 2 and np.shape(endog)[1] > 1
        if wide and getattr(options["time"], "name", None) == POSITIONS:
            options["time"] = None
        given = {name for name, value in options.items() if value is not None}
        given -= {"weights", "cov_struct"} | (
            {"metric"} if options["metric"] == "euclidean" else set()
        )
        kind = _structure(options["cov_struct"], wide, given, self._in_groups)
        _check_options(kind, wide, given)
        groups, time, coords = (options.pop(n) for n in ("groups", "time", "coords"))
        axes, ways = places.split_columns("coords", coords), {}
        if len(several := places.split_columns("groups", groups)) > 1:
            if kind != "effects":
                raise ValueError(
                    "Several groupings need PairwiseGLMM, with no cov_struct or time."
                )
            groups, ways = None, several
        elif several:
            (groups,) = several.values()
        if kind in ON_OCCASIONS and not wide:
            if kind == "unstructured" and time is None:
                _check_balance(groups)
            sample = read_series(endog, exog, missing, time, groups, **extras)
        else:
            extras |= axes | ways
            sample = read_sample(
                endog, exog, missing, groups=groups, time=time, **extras
            )
        if options["max_lag"] is not None:
            options["max_lag"] = check_count("max_lag", options["max_lag"])
        limits = (options[name] for name in ("neighbors", "max_dist", "metric"))
        options |= places.spatial_options(*limits) | {"cov_struct": kind}
        return sample, options | {"axes": list(axes), "groupings": list(ways)}

    @classmethod
    def _subset_options(
        cls, frame: pd.DataFrame, rows: Indices, options: dict[str, Any]
    ) -> dict[str, Any]:
        lone = not options.keys() & {"groups", "coords", "cov_struct"}
        in_order = options.get("cov_struct") in ON_OCCASIONS
        if in_order or (lone and "max_lag" in options):
            own = options.get("time")
            keep_positions(frame, options)
            if options.get("time") is not own:
                options["time"] = pd.Series(
                    options["time"], frame.index, name=POSITIONS
                )
        return super()._subset_options(frame, rows, options)

    def _finish(
        self,
        sample: Sample,
        options: dict[str, Any],
        responses: Responses,
        arranged: tuple[Arrangement, Layout],
        coordinates: Coordinates,
        names: list[str],
        k_constant: bool,
        description: Description,
    ) -> None:
        """Find a start from margins and moments, and call ``_setup``."""
        arrangement, layout = arranged
        own = fit_margins(responses, coordinates, names)
        objective = LatentObjective(responses, arrangement, own)
        starts = sorted(moment_starts(objective, own), key=lambda each: -each[0])
        objective.begin_at(
            next(
                x
                for _, start in starts
                for x in _shrunk(start, len(own))
                if objective.is_admissible(x)
            )
        )
        names = names + arrangement.dependence.names
        self._setup(
            sample,
            options,
            objective,
            coordinates,
            layout,
            names,
            k_constant,
            description,
        )

    @property
    def _latent(self) -> Any:
        return self._objective

    def _embedding(self, other: Any) -> Callable[[Array], Array] | None:
        if type(other) is not type(self):
            return None
        large, small, k = self._latent, other._latent, other._latent.n_own
        own = named_embedding(self, other, large.n_own, k)
        here, there = large.dependence, small.dependence
        spatial = isinstance(here, Field) and isinstance(there, Field)
        by_name = spatial or (type(here) is type(there) and here.names == there.names)
        same_order = np.array_equal(self._layout.cells, other._layout.cells)
        if own is None or not (by_name or isinstance(here, Tabulated)):
            return None

        def embed(x: Array) -> Array:
            if by_name:
                rest = x[k:]
                if isinstance(here, Field):
                    rest = here.structure.embed(there.structure, rest)
                return np.append(own(x[:k]), rest)
            members = large.layout.pairs.first, large.layout.pairs.second
            inner = members
            if not same_order:
                place = np.zeros(self.endog.size, dtype=np.intp)
                place[other._layout.cells] = np.arange(small.n_obs)
                inner = tuple(place[self._layout.cells[each]] for each in members)
            rho = there.correlation(x[k:], there.separation(*inner), 0).value
            rest = here.nearest(here.separation(*members), rho, np.ones(len(rho)))
            return np.append(own(x[:k]), rest)

        return embed


def _shrunk(start: Array, n_own: int) -> list[Array]:
    return [np.append(start[:n_own], start[n_own:] * s) for s in (1, 0.5)]


def _check_balance(groups: Any) -> None:
    if pd.Series(np.asarray(groups).ravel()).value_counts().nunique() > 1:
        raise ValueError(
            "cov_struct='unstructured' needs time, to say which occasion each row is, "
            "because the groups differ in size."
        )
