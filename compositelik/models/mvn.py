"""Regression for several correlated Gaussian outcomes."""

from typing import Any

import numpy as np

from compositelik._types import Array, Mask
from compositelik.base.covariance_results import MultivariateResults
from compositelik.base.description import Description, Layout
from compositelik.base.design import spans_constant, working_outcomes
from compositelik.base.intake import Sample, read_sample
from compositelik.base.model import CompositeLikelihoodModel
from compositelik.components.weights import (
    COMPONENTS,
    check_margin_weight,
    is_default,
    outcome_weights,
)
from compositelik.errors import check_choice, check_memory, listing
from compositelik.likelihoods.dropout import DropoutPairs, staying_probabilities
from compositelik.likelihoods.outcome_blocks import OutcomeBlocks
from compositelik.likelihoods.outcome_pairs import OutcomePairs
from compositelik.structures.covariance import (
    STRUCTURES,
    CovarianceStructure,
    Unstructured,
)


class PseudoLikelihoodMVN(CompositeLikelihoodModel):
    r"""Several Gaussian outcomes per row, fitted from conditionals or pairs.

    Rows are independent. Outcome j has mean :math:`x'\beta_j`, with coefficients
    named ``outcome.regressor``. By default row i adds, with all constants,

    .. math:: w_i \sum_{j \ne k} \log f(y_{ij} \mid y_{ik})

    over its observed outcomes; a row with only one adds its margin. With complete
    data and an unstructured covariance, the estimate is the MLE.

    Parameters
    ----------
    endog : array_like
        n by q. NaN is an unobserved cell, and the rest of its row is used.
    exog : array_like, optional
        The regressors of each row. None means a constant.
    cov_struct : {"unstructured", "exchangeable", "ar1", "toeplitz"}
        Unstructured has ``var(a)`` and ``cov(b,a)``: the lower triangle, by rows.
        The others have one variance ``sigma2``, then ``rho`` or ``rho.L1``,
        ``rho.L2``, ...; lags count the columns of ``endog``.
    components : str
        ``"pairwise_conditional"``; ``"pairwise"``; ``"full_conditional"`` (each
        outcome given the rest); or ``"independence"``, which keeps only variances.
    margin_weight : float
        Cox and Reid's constant, for pairwise components: a row adds its pairs less
        this times its margins. At most (m - 1) / 2 for the fewest m > 1 outcomes in
        a row, beyond which the objective is unbounded.
    weights : {"adaptive", "equal", "optimal", "dropout"}, ClassWeights or array_like
        By default the pairs of a row with m outcomes have weight (q - 1) / (m - 1),
        so that every observed cell counts alike. Or give a symmetric q by q matrix
        of weights for the pairs of outcomes; ``"optimal"`` estimates them. Where the
        columns are visits and dropout depends on earlier responses, ``"dropout"``
        weights each pair by the inverse of its fitted chance of being observed.
    missing : {"none", "drop", "raise"}
        Whether rows with no observed outcome stay in ``endog`` as NaN or leave it,
        or whether any missing value is an error.

    References
    ----------
    Mardia, K. V., Hughes, G. and Taylor, C. C. (2007). Efficiency of the
    pseudolikelihood for multivariate normal and von Mises distributions. Research
    report STAT07-02, University of Leeds.

    Examples
    --------
    >>> import compositelik as cl
    >>> from statsmodels.datasets import elnino
    >>> data = elnino.load_pandas().data
    >>> results = cl.PseudoLikelihoodMVN.from_formula("JAN + FEB + MAR ~ 1", data).fit()
    >>> round(float(results.correlation.loc["JAN", "FEB"]), 2)
    0.83
    """

    results_class = MultivariateResults

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        cov_struct: str = "unstructured",
        components: str = "pairwise_conditional",
        margin_weight: float = 0,
        weights: Any = None,
        missing: str = "none",
    ) -> None:
        self._build(
            read_sample(endog, exog, missing),
            cov_struct=check_choice("cov_struct", cov_struct, STRUCTURES),
            components=check_choice("components", components, COMPONENTS),
            margin_weight=margin_weight,
            weights=weights,
        )

    def _build(self, sample: Sample, **options: Any) -> None:
        outcomes, q = sample.endog_names, len(sample.endog_names)
        if q < 2:
            raise ValueError(
                "endog must have two or more columns, one for each outcome; in a "
                "formula, write 'y1 + y2 ~ x'."
            )
        check_memory(
            q * q * (2 * len(sample.exog_names) + 3) ** 2,
            f"The pairs of {q:,} outcomes",
            "Check that endog has rows for units and columns for outcomes; for "
            "exchangeable or AR(1) outcomes, use IntraclassPairwise or PairwiseAR1.",
        )
        self.components = components = options["components"]
        self.cov_struct = options["cov_struct"]
        structure = STRUCTURES[self.cov_struct](outcomes)
        seen = ~np.isnan(sample.endog)
        rows = np.flatnonzero(seen.any(1))
        used = rows if len(rows) < len(seen) else slice(None)
        observed = seen[used]
        y, design, coordinates = working_outcomes(
            sample.endog[used], observed, sample.exog[used], outcomes, sample.exog_names
        )

        dropout = (
            isinstance(options["weights"], str) and options["weights"] == "dropout"
        )
        given = (
            None
            if dropout
            else outcome_weights(options["weights"], outcomes, components)
        )
        weights = 1 - np.eye(q) if given is None else given
        partners = (observed[:1] if observed.all() else observed) @ weights
        fewest = partners[observed[: len(partners)] & (partners > 0)].min(
            initial=np.inf
        )
        margin = check_margin_weight(options["margin_weight"], components, fewest)
        self.margin_weight = margin
        paired = components.startswith("pairwise")
        adaptive = paired and is_default(options["weights"]) and not observed.all()
        objective: Any
        if components == "full_conditional":
            objective = OutcomeBlocks(y, observed, design, structure, conditional=True)
        else:
            objective = OutcomePairs(
                y,
                observed,
                design,
                structure,
                components,
                margin,
                weights * paired,
                adaptive,
            )
        if components != "independence":
            _check_pairs(y, observed, weights, structure)

        facts = {"Structure": self.cov_struct, "Components": components}
        facts["Weights"] = (
            "adaptive" if adaptive else "equal" if given is None else "given"
        )
        if margin:
            facts["Margin weight"] = f"{margin:g}"
        description = Description(facts, nobs=len(rows))
        if dropout and not paired:
            raise ValueError(
                "weights='dropout' needs pairwise or pairwise_conditional components."
            )
        if dropout and not observed.all():
            fitted = staying_probabilities(sample.endog[used], design, outcomes)
            objective, facts["Weights"] = DropoutPairs(objective, *fitted), "dropout"
            description.missing = (
                "dropout may depend on earlier responses, and is offset by inverse "
                f"probability weights of up to {1 / fitted[0][observed].min():.3g}"
            )
        coefficients = [f"{y}.{x}" for y in outcomes for x in sample.exog_names]
        contribution = np.repeat(np.arange(len(rows)), observed.sum(1))
        self._setup(
            sample,
            options,
            objective,
            coordinates,
            Layout(np.flatnonzero(seen), contribution, rows, len(seen)),
            coefficients + objective.structure.names,
            spans_constant(design.T),
            description,
        )

    def _embed_rest(self, other: Any, rest: Array) -> Array:
        objective: Any = self._objective
        return objective.structure.nearest(other._objective.structure.matrix(rest))

    def _full_names(self) -> list[str]:
        joint = STRUCTURES[self.cov_struct](self.data.outcomes)
        return self.param_names[: self._objective.n_coef] + joint.names


def _check_pairs(
    y: Array, observed: Mask, weights: Array, structure: CovarianceStructure
) -> None:
    """Refuse a covariance parameter that the observed pairs cannot determine."""
    present = observed[:1] if observed.all() else observed
    together = (present.T @ present.astype(float)) * weights > 0
    informed = (together | np.eye(len(together), dtype=bool))[
        structure.row, structure.col
    ]
    anywhere = np.full(len(structure.names), 0.5)
    reach = informed @ abs(structure.jacobian(anywhere))
    if not reach.all():
        lost = listing(structure.names[i] for i in np.flatnonzero(reach == 0))
        raise ValueError(
            f"{lost} cannot be identified: no row of endog has both outcomes of such a "
            "pair, or its weight is zero. Leave an outcome out, or use a simpler "
            "cov_struct."
        )
    if isinstance(structure, Unstructured):
        squares = (y * y).T @ observed if len(present) > 1 else (y * y).sum(0)[:, None]
        perfect = (y.T @ y) ** 2 >= (1 - 1e-13) * squares * squares.T
        counts = present.T @ present.astype(float) if len(present) > 1 else len(y)
        if (pairs := np.argwhere(np.tril(perfect & (counts > 1), -1))).size:
            names = [tuple(structure.outcomes[j] for j in pair) for pair in pairs[:7]]
            raise ValueError(
                f"endog has perfectly correlated columns given exog: {listing(names)}. "
                "Leave one of each pair out, or use more rows."
            )
