"""Regression with spatially correlated Gaussian errors."""

from typing import Any

import numpy as np

from compositelik._types import Array, Indices
from compositelik.base import places
from compositelik.base.description import Description, Layout
from compositelik.base.design import spans_constant, working_data
from compositelik.base.field_results import FieldResults
from compositelik.base.intake import Sample, read_sample
from compositelik.base.model import CompositeLikelihoodModel
from compositelik.components.blocks import adjacent_blocks
from compositelik.components.pairs import Pairs, both_ways, chosen_pairs, read_pairs
from compositelik.components.weights import check_weights
from compositelik.errors import check_choice, check_count
from compositelik.likelihoods.field import FieldObjective, Terms, variogram_start
from compositelik.likelihoods.field_terms import Blocks, Conditionals
from compositelik.structures.field import Field

# The options that each kind of component takes.
COMPONENTS = {
    "vecchia": {"neighbors"},
    "pairwise": {"neighbors", "max_dist", "pairs"},
    "pairwise_conditional": {"neighbors", "max_dist", "pairs"},
    "block": {"neighbors", "block_size"},
}


class GaussianField(CompositeLikelihoodModel):
    r"""Gaussian regression whose errors are correlated in space.

    Each response has mean :math:`x'\beta` and variance ``sigma2``. Two rows a
    distance h apart have the correlation (1 - ``nugget``) K(h / ``range``). The
    default objective, with all constants, is Vecchia's

    .. math:: \sum_i \log f(y_i \mid y_{N(i)}),

    where N(i) are the nearest sites that precede i in a fixed, scrambled order.

    Parameters
    ----------
    endog : array_like
        The response. NaN is unobserved.
    exog : array_like, optional
        The regressors. None means a constant.
    coords : array_like
        The place of each row, with one column for each coordinate.
    cov_struct : str or spatial structure
        ``"exponential"``, ``"matern"`` or ``"powered_exponential"``; or an object,
        such as ``Matern(smoothness=1.5, nugget=0, anisotropy=True)``.
    components : str, optional
        ``"vecchia"``; ``"pairwise"``, which is the default with ``max_dist`` or
        ``pairs``; ``"pairwise_conditional"``; or ``"block"``, for the joint densities
        of adjacent blocks.
    neighbors : int, optional
        How many nearest sites each site is conditioned on (by default 20, and 10
        above 20,000 sites) or paired with (10); or how many blocks are adjacent to a
        block (4). For pairs, neighbours that tie for the last place all count.
    max_dist : float, optional
        Pair the sites that are at most this far apart.
    block_size : int, optional
        The most sites in a block; by default 50.
    metric : {"euclidean", "great_circle"}
        The second takes longitude and latitude in degrees, and gives kilometres.
    groups : array_like, optional
        The independent replicate that each row belongs to.
    weights : "equal" or array_like, optional
        With ``pairs``, one for each pair.
    pairs : array_like, optional
        (m, 2) row positions, used exactly as given. For conditional components,
        the row (i, j) is the density of i given j.
    missing : {"none", "drop", "raise"}
        Whether rows with no observed response stay in ``endog`` as NaN, leave it,
        or are an error. The first two give the same fit.

    References
    ----------
    Vecchia, A. V. (1988). Estimation and model identification for continuous spatial
    processes. Journal of the Royal Statistical Society B 50, 297-312.

    Eidsvik, J., Shaby, B. A., Reich, B. J., Wheeler, M. and Niemi, J. (2014).
    Estimation and prediction in spatial models with block composite likelihoods.
    Journal of Computational and Graphical Statistics 23, 295-315.

    Examples
    --------
    >>> import numpy as np
    >>> import compositelik as cl
    >>> rng = np.random.default_rng(0)
    >>> coords = rng.uniform(size=(500, 2))
    >>> design = cl.GaussianField(rng.normal(size=500), coords=coords)
    >>> y = design.simulate([0, 1, 0.1, 0.2], rng=rng)
    >>> results = cl.GaussianField(y, coords=coords).fit()
    >>> results.model.param_names
    ['const', 'sigma2', 'range', 'nugget']
    """

    results_class = FieldResults
    _row_options = ("groups", "coords")

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        coords: Any,
        cov_struct: Any = "exponential",
        components: str | None = None,
        neighbors: int | None = None,
        max_dist: float | None = None,
        block_size: int | None = None,
        metric: str = "euclidean",
        groups: Any = None,
        weights: Any = None,
        pairs: Any = None,
        missing: str = "none",
    ) -> None:
        if coords is None:
            raise ValueError("coords is None; give the place of each row.")
        options = places.spatial_options(neighbors, max_dist, metric) | {
            "block_size": None
            if block_size is None
            else check_count("block_size", block_size),
            "pairs": pairs,
        }
        given = {name for name, value in options.items() if value is not None} - {
            "metric"
        }
        if components is None:
            components = next(
                (k for k, v in COMPONENTS.items() if given <= v), "vecchia"
            )
        if (
            extra := given
            - COMPONENTS[check_choice("components", components, COMPONENTS)]
        ):
            raise ValueError(
                f"components={components!r} has no use for {extra.pop()}; leave it out."
            )
        if pairs is not None and len(given) > 1:
            raise ValueError(
                "pairs is used exactly as given; leave neighbors and max_dist out."
            )
        axes = places.split_columns("coords", coords)
        self._build(
            read_sample(endog, exog, missing, groups=groups, **axes),
            cov_struct=places.read_structure(cov_struct),
            components=components,
            axes=list(axes),
            weights=weights,
            **options,
        )

    def _build(self, sample: Sample, **options: Any) -> None:
        if sample.endog.ndim > 1:
            raise ValueError(
                f"endog must be one column, not {sample.endog.shape[1]}. Stack "
                "replicated fields, and give groups."
            )
        self.components, self.cov_struct = options["components"], options["cov_struct"]
        cells, field, labels = places.read_field(
            sample, options, self.cov_struct, False
        )
        data, coordinates = working_data(
            sample.endog[cells],
            sample.exog[cells],
            sample.endog_names[0],
            sample.exog_names,
        )
        facts = {
            "Components": self.components,
            "Correlation": self.cov_struct.describe(),
        }
        if options["metric"] != "euclidean":
            facts["Distance"] = "great circle, km"
        description = Description(facts | {"Weights": "equal"})
        terms, members = _terms(sample, cells, field, options, description)
        start = variogram_start(data, field, *members)
        self._fields = labels
        self._setup(
            sample,
            options,
            FieldObjective(data, field, terms, start),
            coordinates,
            Layout(
                cells,
                np.arange(len(cells)),
                cells,
                len(sample.endog),
                places.label_order(labels),
            ),
            [*sample.exog_names, "sigma2", *field.names],
            spans_constant(data[:-1]),
            description,
        )

    def _embed_rest(self, other: Any, rest: Array) -> Array:
        return np.append(rest[0], self.cov_struct.embed(other.cov_struct, rest[1:]))


def _terms(
    sample: Sample,
    cells: Indices,
    field: Field,
    options: dict[str, Any],
    description: Description,
) -> tuple[Terms, tuple[Indices, Indices]]:
    """The components, and some pairs of sites from which to find a start."""
    kind, neighbors, n = options["components"], options["neighbors"], len(cells)
    every = slice(None, None, 1 + n // 5000)
    if kind.startswith("pairwise"):
        conditional = kind == "pairwise_conditional"
        if options["pairs"] is None:
            pairs = places.nearby_pairs(field.sites, options, description)
            pairs = both_ways(pairs) if conditional else pairs
        else:
            given = read_pairs(options["pairs"], sample.n_input)
            place, unit = sample.positions(cells), field.sites.field
            pairs = chosen_pairs(given, options["weights"], place, unit, conditional)
            description.describe_pairs(pairs, n)
        places.check_distances(field, pairs)
        return _pair_terms(pairs, n), (pairs.first[every], pairs.second[every])
    check_weights(options["weights"], (), "which sites take only together with pairs")
    terms: Terms
    if kind == "block":
        size = options["block_size"] or 50
        terms = [
            Blocks(each) for each in adjacent_blocks(field.sites, size, neighbors or 4)
        ]
        members = field.given_earlier(5)
        description.facts["Block size"] = f"up to {size}"
    else:
        members = field.given_earlier(neighbors or (20 if n <= 20_000 else 10))
        terms = [Conditionals(members, np.ones(n))]
        description.facts["Neighbors"] = str(len(members) - 1)
    first, second = np.broadcast_arrays(members[:-1, every], members[-1, every])
    pairs = Pairs(first[first >= 0], second[first >= 0])
    places.check_distances(field, pairs)
    return terms, (pairs.first, pairs.second)


def _pair_terms(pairs: Pairs, n: int) -> Terms:
    """A pair is its first member's margin, and the second given the first."""
    weight = np.ones(len(pairs.first)) if pairs.weight is None else pairs.weight
    margins = np.bincount(pairs.first, weight, n)
    margins += np.bincount(pairs.margin, pairs.margin_weight, n)
    return [
        Conditionals(np.array([pairs.first, pairs.second]), weight),
        Conditionals(np.arange(n)[None], margins),
    ]
