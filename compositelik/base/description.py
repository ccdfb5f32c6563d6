"""What a model records about its data, beside the objective."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from compositelik._types import Indices
from compositelik.components.pairs import Pairs


@dataclass
class Layout:
    """How an objective's observations and contributions map onto ``endog``."""

    cells: Indices  # the flat position in endog of each observation
    contribution: Indices  # the contribution that holds each observation
    slots: Indices  # the row of score_obs for each contribution
    n_slots: int
    units: Indices | None = None  # each series' place among the sorted labels


@dataclass
class Description:
    """What a summary says about a model. Plain values, kept without the data."""

    facts: dict[str, str]
    notes: list[str] = field(default_factory=list)
    nobs: int = 0
    n_units: int = 0
    missing: str = "assumed missing completely at random (MCAR)"
    units: str = ""  # what to print in place of their number
    settings: dict[str, Any] = field(default_factory=dict)  # what predictions need

    def describe_pairs(self, pairs: Pairs, n_obs: int) -> None:
        """Say that the pairs are the user's own."""
        self.facts["Pairs"] = f"{len(pairs.first)} given"
        if pairs.weight is not None and (pairs.weight != 1).any():
            self.facts["Weights"] = "given"
        if unused := n_obs - len(np.union1d(pairs.first, pairs.second)):
            self.notes.append(
                f"{unused:,} observations are in none of the given pairs, and add "
                "nothing to the composite likelihood."
            )
