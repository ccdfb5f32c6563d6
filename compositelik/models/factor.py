"""Confirmatory factor models for ordinal, binary and continuous items."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from itertools import combinations
from typing import Any, NoReturn

import numpy as np

from compositelik._types import Array
from compositelik.base.constraints import fixed_values, read_params
from compositelik.base.description import Description, Layout
from compositelik.base.factor_results import NO_REGRESSORS, FactorResults
from compositelik.base.intake import Sample
from compositelik.base.model import CompositeLikelihoodModel
from compositelik.base.questionnaire import (
    Questionnaire,
    as_columns,
    find_columns,
    read_items,
)
from compositelik.components.weights import is_default, outcome_weights
from compositelik.errors import UnavailableError, listing
from compositelik.likelihoods.factor import FactorObjective
from compositelik.likelihoods.item_pairs import ItemPairs
from compositelik.structures.factor import FactorStructure


class PairwiseFactor(CompositeLikelihoodModel):
    r"""A confirmatory factor model, fitted from all pairs of items.

    Rows are independent. Each has standard normal latent responses with correlations
    :math:`\Lambda \Phi \Lambda'`, where :math:`\Phi` is the correlation matrix of the
    factors. An ordinal item shows between which thresholds its response lies; a
    continuous one is the response itself, with a mean and a variance. Row i adds

    .. math:: w_i \sum_{j < k} \log f(y_{ij}, y_{ik})

    over the items that it answers, with all constants; an answer in no pair adds its
    margin. The parameters are ``loading(factor,item)``, ``corr(a,b)``, ``cut1(item)``,
    ``cut2(item)``, ..., then ``mean(item)`` and ``var(item)``. Loadings are
    standardised, and that of each factor's first item is positive.

    Parameters
    ----------
    endog : DataFrame or array_like
        A column for each item; those in no factor are ignored. Ordinal items hold
        whole numbers or are ordered Categoricals. NaN is a missing answer.
    factors : dict
        For each factor's name, its items: column labels, or positions in an array.
        An item may belong to several factors.
    continuous : list, optional
        The items that are measurements. It must name any with fractional values or
        more than 12 levels.
    weights : {"adaptive", "equal"} or array_like
        By default a row that answers m of q items has weight (q - 1) / (m - 1), so
        that every answer counts alike. ``"equal"`` gives the plain sum. Or give a
        symmetric q by q matrix of weights for the pairs of items.
    missing : {"none", "drop", "raise"}
        Whether rows with no answer stay in ``endog`` as NaN or leave it, or whether
        any missing answer is an error.

    Examples
    --------
    >>> import numpy as np
    >>> import compositelik as cl
    >>> rng = np.random.default_rng(0)
    >>> latent = rng.normal(size=(2000, 1)) * [0.8, -0.8, 0.8, 0.8]
    >>> answers = np.digitize(latent + rng.normal(0, 0.6, (2000, 4)), [-1, 0, 1])
    >>> results = cl.PairwiseFactor(answers, {"mood": [0, 1, 2, 3]}).fit()
    >>> results.loadings["mood"].round(1).tolist()
    [0.8, -0.8, 0.8, 0.8]
    """

    results_class = FactorResults
    _inadmissible = (
        "an item thresholds that do not increase, or two items a correlation outside "
        "(-1, 1)"
    )

    def __init__(
        self,
        endog: Any,
        factors: Mapping[Any, Any],
        *,
        continuous: Any = None,
        weights: Any = None,
        missing: str = "none",
    ) -> None:
        table = as_columns(endog)
        if not isinstance(factors, Mapping) or not factors:
            raise ValueError(
                "factors must be a dict from each factor's name to a list of its "
                "items, such as {'mood': ['q1', 'q2', 'q3']}."
            )
        members = [
            find_columns(table, v, f"factors[{k!r}]") for k, v in factors.items()
        ]
        if few := [k for k, own in zip(factors, members, strict=True) if not own]:
            raise ValueError(f"factors gives {listing(few)} no item; list its items.")
        columns = sorted({j for own in members for j in own})
        if len(columns) < 2:
            raise ValueError("factors must name at least two different items.")
        measured = find_columns(
            table, () if continuous is None else continuous, "continuous"
        )
        measured = [i for i, j in enumerate(columns) if j in measured]
        sample, declared = read_items(table, columns, measured, missing)
        self._build(
            sample,
            factors=list(map(str, factors)),
            members=[[columns.index(j) for j in own] for own in members],
            continuous=measured,
            declared=declared,
            weights=weights,
            columns=columns,
            width=table.shape[1],
        )

    def _build(self, sample: Sample, **options: Any) -> None:
        questionnaire, answers = Questionnaire.of(
            sample,
            options["declared"],
            options["continuous"],
            "List it in continuous, or recode it.",
        )
        names = sample.endog_names
        factors, members = options["factors"], options["members"]
        q, seen = len(names), ~np.isnan(answers)
        rows = np.flatnonzero(seen.any(1))
        if isinstance(options["weights"], str) and options["weights"] == "optimal":
            raise UnavailableError(
                "weights='optimal' needs the exact J, which item pairs do not have. "
                "Use 'adaptive', 'equal' or a matrix."
            )
        given = outcome_weights(options["weights"], names, "pairwise")
        adaptive = is_default(options["weights"]) and not seen[rows].all()
        data = ItemPairs(
            questionnaire.items,
            answers[rows] if len(rows) < len(answers) else answers,
            1 - np.eye(q) if given is None else given,
            adaptive,
        )
        if twins := [(names[j], names[k]) for j, k in data.collinear()]:
            raise ValueError(
                f"endog has perfectly correlated continuous items: {listing(twins)}. "
                "Leave one of each pair out, or use more rows."
            )
        param_names = [
            f"loading({factor},{names[j]})"
            for factor, own in zip(factors, members, strict=True)
            for j in own
        ]
        param_names += [f"corr({a},{b})" for a, b in combinations(factors, 2)]
        param_names += questionnaire.margin_names()

        c = len(options["continuous"])
        kinds = [f"{q - c} ordinal"] * (c < q) + [f"{c} continuous"] * (c > 0)
        facts = {"Factors": str(len(factors)), "Items": ", ".join(kinds)}
        facts["Components"] = "pairwise"
        facts["Weights"] = (
            "adaptive" if adaptive else "equal" if given is None else "given"
        )
        note = (
            "Loadings are standardised. Each factor is turned so that its first item "
            "loads positively, unless a constraint fixes its direction."
        )
        settings = {k: options[k] for k in ("factors", "members", "columns", "width")}
        settings["questionnaire"] = asdict(questionnaire)
        contribution = np.repeat(np.arange(len(rows)), data.seen.sum(1))
        self._setup(
            sample,
            options,
            FactorObjective(data, FactorStructure(members, q), param_names),
            questionnaire.coordinates(len(param_names)),
            Layout(np.flatnonzero(seen), contribution, rows, len(seen)),
            param_names,
            True,
            Description(facts, [note], nobs=len(rows), settings=settings),
        )

    @property
    def factor_names(self) -> list[str]:
        return list(self._description.settings["factors"])

    @property
    def levels(self) -> dict[str, list[Any]]:
        """Each ordinal item's levels in use; ``cut1`` lies between the first two."""
        both = zip(self.data.outcomes, self._questionnaire.labels, strict=True)
        return {name: list(labels) for name, labels in both if labels}

    @property
    def _questionnaire(self) -> Questionnaire:
        return Questionnaire(**self._description.settings["questionnaire"])

    @property
    def _structure(self) -> FactorStructure:
        members = self._description.settings["members"]
        return FactorStructure(members, len(self.data.outcomes))

    @classmethod
    def from_formula(cls, *args: Any, **options: Any) -> NoReturn:
        """Not available: the ``factors`` argument states the model."""
        raise UnavailableError(
            "A factor model has no regressors, and so no formula. Write "
            "PairwiseFactor(data, {'mood': ['q1', 'q2', 'q3']})."
        )

    def fit(self, start_params: Any = None, *args: Any, **options: Any) -> Any:
        held = self._read_constraints(options.get("constraints"))
        if held and start_params is None:
            # A loading that is fixed sets the direction of its factor.
            structure, x = self._structure, self._objective.start()
            fixed, point = fixed_values(held)
            agreement = (x * point * fixed)[: structure.n_loadings]
            signs = np.where(np.bincount(structure.factor, agreement) < 0, -1.0, 1.0)
            x *= structure.reflection(signs, len(x))
            start_params = self._coordinates.to_natural(x)
        return super().fit(start_params, *args, **options)

    fit.__doc__ = CompositeLikelihoodModel.fit.__doc__

    def _mean(self, params: Array, exog: Array) -> Array:
        questionnaire, margins = self._questionnaire, params[self._structure.size :]
        codes = np.concatenate(questionnaire.codes)
        return np.tile(questionnaire.items.moments(margins, codes)[0], (len(exog), 1))

    def predict(self, params: Any, exog: Any = None) -> Array:
        """The mean of each item, as coded in ``endog``, in every row."""
        if exog is not None:
            raise UnavailableError(NO_REGRESSORS)
        self._objective  # noqa: B018 - raises if the data are gone
        return self._mean(read_params(params, self.param_names), self.exog)

    def _draw(self, params: Array, count: int, rng: np.random.Generator) -> Array:
        draws = self._objective.noise(self._working(params), count, rng)
        known, item = self._questionnaire, self._layout.cells % self.endog.shape[1]
        for j, codes in enumerate(known.codes):
            own = draws[at := item == j]
            if codes:
                draws[at] = np.take(codes, own.astype(np.intp))
            else:
                draws[at] = known.centres[j] + known.scales[j] * own
        return draws

    def _term_params(self, term: str) -> list[str]:
        return []

    def _embedding(self, other: Any) -> Callable[[Array], Array] | None:
        if type(other) is not type(self):
            return None
        large, small = self._structure, other._structure
        own, theirs = self.param_names[large.size :], other.param_names[small.size :]
        if set(own) != set(theirs):
            return None
        margins = [small.size + theirs.index(name) for name in own]
        order = [other.data.outcomes.index(name) for name in self.data.outcomes]
        embed = large.embedding(small, order)
        return lambda x: np.append(embed(x), x[margins])
