"""A pairwise model for angles, from the bivariate von Mises (sine) density."""

import numpy as np
from scipy.special import i0e, logsumexp

import compositelik as cl

GRID = np.linspace(-np.pi, np.pi, 128, endpoint=False)


class PairwiseVonMises(cl.ComponentModel):
    """Each pair of columns has one mean direction, concentration and interaction."""

    bounds = (None, (0, None), None)

    def start_values(self):
        direction = np.angle(np.nanmean(np.exp(1j * self.endog)))
        return {"direction": direction, "concentration": 1.0, "interaction": 0.0}

    def components(self, params, endog):
        direction, kappa, interaction = params
        first, second = np.triu_indices(endog.shape[1], 1)
        cos, sin = np.cos(endog - direction), np.sin(endog - direction)
        kernel = kappa * (cos[:, first] + cos[:, second])
        kernel += interaction * sin[:, first] * sin[:, second]
        # One angle integrates to a Bessel function, and the other on the grid.
        inner = np.hypot(kappa, interaction * np.sin(GRID))
        total = logsumexp(kappa * np.cos(GRID) + inner + np.log(i0e(inner)))
        density = kernel - total - np.log((2 * np.pi) ** 2 / len(GRID))
        return np.where(np.isnan(endog[:, first] + endog[:, second]), 0.0, density)
