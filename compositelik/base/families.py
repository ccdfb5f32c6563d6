"""Families of responses: their names, their offsets, and the checks of their data."""

from typing import Any

import numpy as np
from statsmodels.genmod import families

from compositelik._types import Array, Indices
from compositelik.base.design import Coordinates
from compositelik.errors import listing
from compositelik.inference.optimize import maximize
from compositelik.likelihoods.margins import Margins
from compositelik.likelihoods.responses import Responses

FAMILIES = {
    "gaussian": (families.Gaussian, families.links.Identity),
    "poisson": (families.Poisson, families.links.Log),
    "logit": (families.Binomial, families.links.Logit),
    "probit": (families.Binomial, families.links.Probit),
    "cloglog": (families.Binomial, families.links.CLogLog),
}
ALIASES = {"normal": "gaussian"} | dict.fromkeys(
    ["binomial", "binary", "ising"], "logit"
)


def read_family(family: Any, allowed: tuple[str, ...]) -> str:
    """The key of a statsmodels family or of a name; None is the first ``allowed``."""
    if family is None:
        return allowed[0]
    if isinstance(family, str):
        found, shown = ALIASES.get(family.lower(), family.lower()), repr(family)
    else:
        family = family() if isinstance(family, type) else family
        kinds = type(family), type(getattr(family, "link", None))
        found = next((key for key in FAMILIES if FAMILIES[key] == kinds), "")
        shown = f"{kinds[0].__name__} with the link {kinds[1].__name__}"
    if found not in allowed:
        choices = (
            f"{a.__name__}({b.__name__}())" for a, b in (FAMILIES[k] for k in allowed)
        )
        raise ValueError(f"family is {shown}; use statsmodels' {', '.join(choices)}.")
    return found


RATES = "Rates need an exposure, and shares need successes and failures."
NO_OFFSET = (
    "The fit has an offset or an exposure, so new rows need one too. Give it by that "
    "keyword; offset=0 predicts rates."
)


def total_offset(n: int, used: Any, offset: Any = 0.0, exposure: Any = 1.0) -> Array:
    if {np.shape(offset), np.shape(exposure)} - {(), (n,)}:
        raise ValueError(
            f"offset and exposure must have one value for each of {n} rows."
        )
    if (wrong := np.flatnonzero(used & (exposure <= 0))).size:
        raise ValueError(
            f"exposure must be positive, and is not at positions "
            f"{listing(wrong.tolist())}. Leave those rows out."
        )
    return offset + np.log(np.where(exposure <= 0, np.nan, exposure)) + np.zeros(n)


def refuse_non_counts(
    values: Array, labels: Any, name: str, advice: str = RATES
) -> None:
    faults = {
        "infinite or huge": np.abs(values) > 1e15,
        "negative": values < 0,
        "fractional": np.abs(np.nan_to_num(values) - np.rint(np.nan_to_num(values)))
        > 1e-6,
    }
    for word, wrong in faults.items():
        rows: Indices = np.flatnonzero(wrong.reshape(len(values), -1).any(1))
        if rows.size:
            raise ValueError(
                f"{name} has {word} counts, such as {values[wrong][0]:g}, at rows "
                f"{listing(labels(rows))}. Give whole counts, with NaN for a missing "
                f"one. {advice}"
            )


def fit_margins(
    responses: Responses, coordinates: Coordinates, names: list[str]
) -> Array:
    """The estimate under independence. Raises if the regressors separate the data."""
    margins = Margins(responses)
    path = [margins.start()]

    def watch(x: Array) -> None:
        # Once all else has settled, a step that harms no response proves separation.
        step, path[0] = x - path[0], x
        gains = responses.improves(margins.widen(step))
        if gains.max() > 1e-3 and gains.min() > -1e-7 * gains.max():
            size = np.linalg.norm(coordinates.inverse, axis=0)
            moved = np.abs(coordinates.push(step) * size)
            involved = np.array(names[: len(x)])[moved > 1e-4 * moved.max()].tolist()
            raise ValueError(
                f"The data are separated: {listing(involved, 12)} can predict some "
                "responses perfectly, so the estimates would be infinite. Remove that "
                "regressor or those rows, or merge rare levels."
            )

    if not len(path[0]):
        return margins.widen(path[0])
    return margins.widen(maximize(margins, maxiter=60, tol=1e-7, callback=watch).x)
