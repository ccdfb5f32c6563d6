"""Numbers in a table of maxima, years by sites, that stand for missing values."""

import numpy as np

from compositelik._types import Array, Mask

NINES = [10.0**k - d for k in range(2, 8) for d in (1, 0.1, 0.01)]
CODES = [*NINES, *(-each for each in NINES), -9, -9.9, -32768, -32767, 32767]
# Fewer other values than this say too little about where the data end.
FEWEST = 30


def _among(values: Array, codes: list[float]) -> Mask:
    return np.isin(values.astype(np.float32), np.array(codes, np.float32))


def _others(values: Array, coded: Mask) -> Array:
    return values[~(coded | np.isnan(values))]


def far_codes(values: Array) -> Mask:
    """Customary codes, such as -999, that lie far outside all other values."""
    coded = _among(values, CODES)
    if not (rest := _others(values, coded)).size:
        return np.zeros_like(coded)
    low, high = rest.min(), rest.max()
    return coded & (
        (values > 2 * high - low) & (values > 500)
        | (values < 2 * low - high)
        | (values < 0) & (low >= 0) & (values < low - (high - low) / 4)
        | (values <= -99) & (low >= 0)
    )


def high_code(values: Array) -> Mask:
    """A code such as 99.9 far above the rest, which a heavy tail might yet reach."""
    coded = _among(values, CODES)
    if len(rest := _others(values, coded)) < FEWEST:
        return np.zeros_like(coded)
    return coded & (values > rest.max() + np.ptp(rest))


def _stands_apart(values: Array, lowest: Mask, customary: bool, lone: bool) -> bool:
    """Whether a gap that neither rounding nor the tail explains lies above these."""
    repeated = np.count_nonzero(lowest.any(1)) >= 3  # sites may tie within a year
    rest = _others(values, lowest)
    if not (repeated or (lone and lowest.any())) or len(rest) < FEWEST:
        return False
    steps = np.diff(np.unique(rest)[:6])
    if not steps.size:
        return False
    least, lower, upper = np.quantile(rest, [0, 0.25, 0.75])
    gap = least - values[lowest].max()
    if gap <= 3.5 * (np.median(steps) if customary else steps.max()):
        return False
    # Real data often end at a whole number, but hardly ever at 99.9.
    if repeated or (values[lowest] % 1).all():
        return bool(gap > (upper - lower) / 2)
    return bool(gap > 1.5 * max(upper - lower, lower - least))


def isolated_codes(values: Array) -> Mask:
    """A low 0 or -1, or an extreme that recurs, with a wide gap to all others."""
    coded = _among(values, [*CODES, 0, -1])
    low = coded & (values < _others(values, coded).min(initial=np.inf))
    if _stands_apart(values, low, customary=True, lone=True):
        return low
    for signed in (values, -values):
        end = signed == np.nanmin(signed)
        if _stands_apart(signed, end, bool(coded[end].all()), lone=False):
            return end
    return np.zeros_like(coded)
