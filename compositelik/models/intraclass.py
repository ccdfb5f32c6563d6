"""Regression with exchangeably correlated errors within clusters."""

from typing import Any

import numpy as np

from compositelik._types import Indices
from compositelik.base.arrange import group_weights
from compositelik.base.description import Description, Layout
from compositelik.base.design import spans_constant, working_data
from compositelik.base.intake import Sample, code_groups, read_sample
from compositelik.base.model import CompositeLikelihoodModel
from compositelik.components.pairs import chosen_pairs, read_pairs
from compositelik.components.weights import (
    COMPONENTS,
    check_margin_weight,
    is_default,
    pilot_correlation,
    size_weights,
)
from compositelik.errors import check_choice
from compositelik.likelihoods.clusters import ClusterObjective, ClusterPairsObjective
from compositelik.likelihoods.objective import Objective


class IntraclassPairwise(CompositeLikelihoodModel):
    r"""Gaussian regression with one correlation within independent clusters.

    Each response has mean :math:`x'\beta` and variance ``sigma2``, and any two of
    a cluster have correlation ``rho``. With pairwise components, cluster i adds

    .. math:: w_i \Big(\sum_{r<s} \log f(y_{ir}, y_{is})
              - \kappa \sum_r \log f(y_{ir})\Big),

    with all constants, where :math:`\kappa` is ``margin_weight``. A cluster of one
    adds its margin. The cost is linear in the rows.

    Parameters
    ----------
    endog : array_like
        One response per row, with ``groups``; or n by q, one cluster per row. NaN
        is an unobserved response.
    exog : array_like, optional
        The regressors of each row of ``endog``. None means a constant.
    groups : array_like, optional
        The cluster of each row.
    components : str
        ``"pairwise"``; ``"pairwise_conditional"`` (each response given each
        other); ``"full_conditional"`` (each given the rest); or
        ``"independence"``, which has no ``rho``.
    margin_weight : float
        Cox and Reid's constant, for pairwise components. At most (m - 1) / 2 for
        the smallest cluster of m > 1, beyond which the objective is unbounded.
    weights : {"adaptive", "equal", "optimal"}, ClassWeights or array_like, optional
        By default, pairs in a cluster of m have a weight proportional to
        1 / ((m - 1)(1 + (m - 1) r)), where r is a pilot correlation from the
        response and the groups, and full conditionals to 1 + (m - 1) r. Equal
        clusters, and independence components, have weight one.
        Or give one weight per cluster, by label or in the order of
        the sorted labels; with ``pairs``, one per pair. ``"optimal"`` estimates
        weights for the pairs and the margins of each cluster size.
    pairs : array_like, optional
        (m, 2) row positions, used exactly as given. For conditional components,
        the row (i, j) is the density of i given j.
    missing : {"none", "drop", "raise"}
        Whether rows with no observed response stay in ``endog`` as NaN, leave it,
        or are an error. The first two give the same fit.

    References
    ----------
    Cox, D. R. and Reid, N. (2004). A note on pseudolikelihood constructed from
    marginal densities. Biometrika 91, 729-737.

    Examples
    --------
    >>> import compositelik as cl
    >>> from statsmodels.datasets import grunfeld
    >>> data = grunfeld.load_pandas().data
    >>> model = cl.IntraclassPairwise.from_formula(
    ...     "invest ~ value + capital", data, groups="firm"
    ... )
    >>> model.fit().params.index.tolist()
    ['Intercept', 'value', 'capital', 'sigma2', 'rho']
    """

    _row_options = ("groups",)

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        groups: Any = None,
        components: str = "pairwise",
        margin_weight: float = 0,
        weights: Any = None,
        pairs: Any = None,
        missing: str = "none",
    ) -> None:
        check_choice("components", components, COMPONENTS)
        self._build(
            read_sample(endog, exog, missing, groups=groups),
            components=components,
            margin_weight=margin_weight,
            weights=weights,
            pairs=pairs,
        )

    def _build(self, sample: Sample, **options: Any) -> None:
        self.components = components = options["components"]
        cells, codes, labels = _observed_cells(sample, options["pairs"])
        counts = np.bincount(codes)
        if counts.max() == 1 and components != "independence":
            raise ValueError(
                "rho cannot be identified: no group has two observed responses. Check "
                "groups, or use components='independence'."
            )
        by_size = np.argsort(counts, kind="stable")
        rank = np.argsort(by_size)[codes]
        if (rank[1:] < rank[:-1]).any():
            order = np.argsort(rank, kind="stable")
            cells, rank = cells[order], rank[order]
        sizes, y = counts[by_size], sample.endog.ravel()[cells]
        exog = sample.exog.T.take(cells // len(sample.endog_names), axis=1).T
        data, coordinates = working_data(
            y, exog, sample.endog_names[0], sample.exog_names
        )

        partners = sizes[sizes > 1].min(initial=sizes[-1]) - 1
        margin = check_margin_weight(options["margin_weight"], components, partners)
        self.margin_weight = margin
        facts = {"Components": components, "Weights": "equal"}
        facts["Group size"] = " to ".join(map(str, sorted({sizes[0], sizes[-1]})))
        if margin:
            facts["Margin weight"] = f"{margin:g}"
        description = Description(facts)
        objective: Objective
        if options["pairs"] is not None:
            if margin or components not in ("pairwise", "pairwise_conditional"):
                raise ValueError(
                    "pairs is used exactly as given: it needs pairwise or "
                    "pairwise_conditional components, and no margin_weight."
                )
            pairs = chosen_pairs(
                read_pairs(options["pairs"], sample.n_input),
                options["weights"],
                sample.positions(cells),
                rank,
                conditional=components == "pairwise_conditional",
            )
            objective = ClusterPairsObjective(data, sizes, pairs)
            description.describe_pairs(pairs, len(cells))
        else:
            weights = group_weights(options["weights"], labels)
            adapts = components != "independence" and sizes[0] < sizes[-1]
            if weights is not None:
                weights, facts["Weights"] = weights[by_size], "given"
            elif adapts and is_default(options["weights"]):
                pilot = pilot_correlation(y, sizes)
                weights = size_weights(sizes, pilot, components, margin)
                facts["Weights"] = "adaptive"
                description.notes.append(
                    f"Weights adapt to group size, at a pilot rho of {pilot:.3f}."
                )
            objective = ClusterObjective(data, sizes, components, margin, weights)
        names = ["sigma2"] if components == "independence" else ["sigma2", "rho"]
        self._setup(
            sample,
            options,
            objective,
            coordinates,
            Layout(cells, rank, by_size, len(sizes)),
            sample.exog_names + names,
            spans_constant(data[:-1]),
            description,
        )

    def _full_names(self) -> list[str]:
        return [*self.exog_names, "sigma2", "rho"]


def _observed_cells(sample: Sample, pairs: Any) -> tuple[Indices, Indices, Any]:
    """The flat positions of the observed responses, their clusters, and the labels."""
    wide, groups = sample.endog.ndim == 2, sample.all_extras.get("groups")
    if wide and (groups is not None or pairs is not None):
        raise ValueError(
            "endog has several columns, so each row is a cluster. To use groups or "
            "pairs, reshape it to one response per row."
        )
    if not wide and groups is None:
        raise ValueError(
            "groups is needed to tell the clusters apart. Or give a wide endog, with "
            "one cluster in each row."
        )
    cells = np.flatnonzero(~np.isnan(sample.endog))
    if not wide:
        return cells, *code_groups(sample.take("groups", cells))
    codes, rows = code_groups(cells // sample.endog.shape[1])
    return (
        cells,
        codes,
        sample.rows[rows] if sample.index is None else sample.index[rows],
    )
