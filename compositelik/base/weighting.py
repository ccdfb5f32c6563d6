"""Estimated weights on a model, and the path that selects its components."""

from typing import Any

import numpy as np
import pandas as pd

from compositelik.components.weights import ClassWeights
from compositelik.errors import UnavailableError, check_count, listing
from compositelik.inference.efficiency import expected_information
from compositelik.inference.subspace import Constraints
from compositelik.inference.weighting import (
    optimally_weighted,
    pilot_estimate,
    sparse_weights,
)
from compositelik.likelihoods.equations import NO_LIKELIHOOD
from compositelik.likelihoods.objective import Objective


def apply_class_weights(
    objective: Objective, weights: Any, names: list[str], description: Any
) -> tuple[Objective, pd.DataFrame | None]:
    """The objective under ``"optimal"`` or given class weights, and a table of them."""
    if isinstance(weights, ClassWeights):
        labels = objective.class_labels()
        if unknown := [label for label in weights if label not in labels]:
            raise ValueError(
                f"weights names {listing(unknown)}; the classes are {listing(labels)}."
            )
        values = np.array([weights.get(label, 0.0) for label in labels], dtype=float)
        if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
            raise ValueError("weights must be finite, not negative, and not all zero.")
        description.facts["Weights"] = "given by class"
        return objective.reweighted(values), pd.DataFrame({"weight": values}, labels)
    if not (isinstance(weights, str) and weights == "optimal"):
        return objective, None
    description.facts["Weights"] = "optimal"
    if objective.start_is_exact:  # the estimate is the MLE already
        return objective, None
    objective, labels, found = optimally_weighted(objective)
    description.notes = [
        note for note in description.notes if found is None or "adapt" not in note
    ]
    if found is None:
        description.notes.append("No weights by class improve on the default ones.")
        return objective, None
    description.notes.append(
        f"Weights for {len(labels)} classes were estimated from a pilot fit."
    )
    columns = ["weight"]
    if len(found) > 1:
        description.notes.append(
            f"{NO_LIKELIHOOD} Ratio tests and criteria are withheld."
        )
        source = getattr(objective, "source")  # noqa: B009
        columns = [
            "coefficients"
            if i == 0
            else listing(np.array(names)[source == i].tolist(), 2).replace("'", "")
            for i in range(len(found))
        ]
    return objective, pd.DataFrame(found.T, labels, columns)


def sparse_path(model: Any, params: Any = None, *, steps: int = 40) -> pd.DataFrame:
    """Trade components for efficiency, along an L1 path.

    Parameters
    ----------
    model : PairwiseAR1, IntraclassPairwise or PseudoLikelihoodMVN
        Its pairs, in classes by time gap, cluster size or outcomes, are the candidates.
    params : array_like or dict, optional
        The parameters at which to judge efficiency; by default a pilot estimate.
    steps : int
        The number of penalties to try.

    Returns
    -------
    DataFrame
        One row for each distinct selection that identifies the parameters: the
        ``penalty``, the numbers of ``classes`` and ``components`` kept, their ``share``
        of all, the overall ``efficiency`` against the MLE, that ``relative`` to the
        model as it is, and the ``weights`` to pass to a new model.
    """
    objective = model._objective
    x = (
        objective.weighting_point(pilot_estimate(objective))
        if params is None
        else model._working(params)
    )
    classes, free = objective.classes(x), Constraints.none(len(x))
    whole, rows = expected_information(objective, x, free).overall(), []
    for penalty, weights in sparse_weights(classes, check_count("steps", steps, 2)):
        try:
            efficiency = expected_information(
                objective.reweighted(weights), x, free
            ).overall()
        except UnavailableError:
            continue
        kept = weights > 0
        count = int(classes.counts[kept].sum())
        chosen = ClassWeights(
            zip(
                np.array(classes.labels)[kept].tolist(),
                weights[kept].tolist(),
                strict=True,
            )
        )
        share = count / classes.counts[~classes.optional].sum()
        rows.append(
            (
                penalty,
                int(kept.sum()),
                count,
                share,
                efficiency,
                efficiency / whole,
                chosen,
            )
        )
    columns = [
        "penalty",
        "classes",
        "components",
        "share",
        "efficiency",
        "relative",
        "weights",
    ]
    return pd.DataFrame(rows, columns=columns)
