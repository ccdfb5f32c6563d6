"""What the objectives with a structure of correlations share."""

from collections.abc import Callable

import numpy as np

from compositelik._types import Array
from compositelik.errors import UnavailableError
from compositelik.likelihoods.objective import Objective
from compositelik.structures.dependence import Dependence
from compositelik.structures.domains import Closed, Domain, Undetermined, WideLogit
from compositelik.structures.field import Field


class Structured(Objective):
    """An objective whose parameters from ``n_own`` on are those of a ``Dependence``.

    With ``has_variance``, the parameter before them is the variance that they share.
    """

    dependence: Dependence
    n_own: int
    has_variance: bool
    start_compares_peaks = False
    lone_is_calibrated = smooth_at_zero = True

    def place_in_space(self) -> None:
        if isinstance(self.dependence, Field):
            self.coords, self.has_window = self.dependence.sites.points.T, True

    def idle(self, x: Array) -> list[int]:
        if self.has_variance and not x[self.n_coef]:
            return list(range(self.n_own, len(x)))
        return [self.n_own + i for i in self.dependence.idle(x[self.n_own :])]

    def rivals(self, x: Array) -> list[Array]:
        if not isinstance(self.dependence, Field):
            return []
        if not self.dependence.is_faint(x[self.n_own :]):
            return []
        point = np.append(
            x[: self.n_own], self.dependence.uncorrelated(x[self.n_own :])
        )
        return [point] if (point != x).any() else []

    def restarts(self, x: Array) -> list[Array]:
        if not isinstance(self.dependence, Field) or self.n_obs > 10_000:
            return []
        points = self.dependence.other_scales(x[self.n_own :])
        points = [np.append(x[: self.n_own], each) for each in points]
        return [each for each in points if self.is_admissible(each)]

    def law(self, x: Array) -> Array:
        self.dependence.check_law(x[self.n_own :])
        return x

    def alerts(self, x: Array) -> list[str]:
        return self.dependence.alerts(x[self.n_own :])

    def doubts(
        self, x: Array, limits: Callable[[], tuple[Array, Array]]
    ) -> dict[str, bool]:
        if not isinstance(self.dependence, Field):
            return {}
        upper, error = (float(each[self.n_own]) for each in limits())
        fixed = error == 0
        return {} if fixed else self.dependence.doubts(x[self.n_own :], upper, error)

    def remarks(self, x: Array) -> list[str]:
        return self.dependence.remarks(x[self.n_own :])

    def interval_scale(self, x: Array, i: int, error: float) -> Domain:
        grows = i == self.n_own or (
            self.has_variance and i == self.n_coef and x[i] > 2.5 * error
        )
        if isinstance(self.dependence, Field) and grows:
            if i == self.n_own and self.dependence.is_faint(x[self.n_own :]):
                return Undetermined(0.0)
            return self.dependence.scale_of(x[self.n_own :], x[i], error)
        if type(self.domains[i]) is Closed:
            return WideLogit(0.0, 1.0, 3 * float(error))
        return super().interval_scale(x, i, error)

    def class_labels(self) -> list[str]:
        raise UnavailableError(
            "This model has no classes of components; give weights as an array."
        )
