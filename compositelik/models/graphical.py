"""Graphical models for replicated binary, Gaussian or count nodes."""

import numbers
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from compositelik._types import Array, Indices, Seed
from compositelik.base import graph_input
from compositelik.base.constraints import read_params
from compositelik.base.core import NO_DATA
from compositelik.base.description import Description, Layout
from compositelik.base.design import Coordinates
from compositelik.base.graph_results import (
    RUNAWAY,
    SELECTION,
    GraphicalResults,
    RegularizedGraphResults,
)
from compositelik.base.intake import (
    Sample,
    as_container,
    as_table,
    read_sample,
    refuse_infinities,
)
from compositelik.base.model import CompositeLikelihoodModel
from compositelik.base.questionnaire import as_columns
from compositelik.errors import (
    DataWarning,
    UnavailableError,
    check_count,
    check_memory,
    listing,
    warn,
)
from compositelik.inference.lasso import EdgeLasso
from compositelik.likelihoods.gap_terms import conditional_means
from compositelik.likelihoods.graph import GraphObjective
from compositelik.structures.graph import Graph


class GraphicalModel(CompositeLikelihoodModel):
    r"""An Ising, Gaussian or Poisson graphical model, fitted by pseudo-likelihood.

    Rows are independent, and columns are nodes. Row i adds

    .. math:: \sum_j w_j \log f(y_{ij} \mid y_{ik}, k \ne j)

    with all constants. Each edge has one parameter, :math:`\theta_{jk} = \theta_{kj}`.
    A binary node has the log-odds, and a count the log-mean,
    :math:`\theta_j + \sum_k \theta_{jk} y_k`; the parameters are ``node(a)``, ...,
    then ``edge(a,b)``, .... Gaussian nodes have ``mean(a)``, ..., ``precision(a)``,
    ..., then edges that are minus the other entries of the precision matrix. So a
    positive edge is always a positive association, given the other nodes.

    Parameters
    ----------
    endog : DataFrame or array_like
        A column for each node. NaN is a missing cell. A binary or Gaussian node is
        then taken given the row's other observed nodes; a count needs all its
        neighbours.
    family : statsmodels family or str, optional
        ``Binomial()`` or ``"ising"``, ``Gaussian()`` or ``"gaussian"``, ``Poisson()``
        or ``"poisson"``. It may be left out for 0/1 or boolean data.
    edges : list of pairs or array_like, optional
        Pairs of column names or positions, a symmetric adjacency matrix, or the
        ``edges`` of a result. By default, all pairs.
    weights : array_like or dict, optional
        A positive weight for each node's conditional; by default 1.
    missing : {"none", "drop", "raise"}
        Whether rows with no observed node stay in ``endog`` as NaN or leave it, or
        whether any missing cell is an error.

    References
    ----------
    Besag, J. (1975). Statistical analysis of non-lattice data. The Statistician 24.

    Yang, E., Ravikumar, P., Allen, G. I. and Liu, Z. (2015). Graphical models via
    univariate exponential family distributions. JMLR 16.

    Examples
    --------
    >>> import numpy as np
    >>> import compositelik as cl
    >>> flips = np.random.default_rng(0).random((2000, 4)) < [0.5, 0.25, 0.25, 0.25]
    >>> model = cl.GraphicalModel(flips.cumsum(1) % 2)  # a chain of four nodes
    >>> model.fit().edges["coef"].round().abs().tolist()
    [2.0, 0.0, 0.0, 2.0, 0.0, 2.0]
    >>> model.fit_regularized().edges.index.tolist()
    ['edge(y1,y2)', 'edge(y2,y3)', 'edge(y3,y4)']
    """

    results_class = GraphicalResults
    _objective: GraphObjective

    def __init__(
        self,
        endog: Any,
        *,
        family: Any = None,
        edges: Any = None,
        weights: Any = None,
        missing: str = "none",
    ) -> None:
        table = as_columns(endog)
        sample = read_sample(table, None, missing)
        labels = list(getattr(table, "columns", sample.endog_names))
        self._build(
            sample,
            family=graph_input.read_family(family, sample.endog),
            edges=graph_input.read_edges(edges, labels),
            weights=graph_input.read_weights(weights, labels),
            selected=False,
        )
        if 4 * self._objective.n_obs < (seen := np.isfinite(sample.endog).sum()):
            warn(
                f"Only {self._objective.n_obs:,} of {seen:,} observed cells have "
                f"{graph_input.needed_neighbours(self._graph.family)} observed, and "
                "the fit rests on those. Give fewer edges, or leave out the nodes that "
                "are missing most.",
                DataWarning,
            )

    def _build(self, sample: Sample, **options: Any) -> None:
        family, names = options["family"], sample.endog_names
        q, given = len(names), isinstance(options["weights"], np.ndarray)
        graph = Graph(family, q, *options["edges"])
        table, centres, scales = graph_input.standardize(sample.endog, family, names)
        weights = options["weights"] if given else np.ones(q)
        objective = GraphObjective(graph, table, scales, weights)
        graph_input.check_conditionals(objective, names)

        facts = {"Family": family.title(), "Nodes": str(q)}
        facts |= {"Edges": str(len(graph.first)), "Components": "full_conditional"}
        facts["Weights"] = "given" if given else "equal"
        notes = [SELECTION] if options["selected"] else []
        if lost := sample.endog.size - np.isnan(table).sum() - objective.n_obs:
            notes.append(
                f"The conditionals of {lost:,} observed cells are left out, since each "
                f"needs {graph_input.needed_neighbours(family)} observed; "
                f"{objective.n_obs:,} are used."
            )
        settings = {"family": family, "edges": options["edges"].tolist()}
        units, nodes = np.nonzero(objective.used.T)
        rows, k = objective.rows, q * graph.is_gaussian
        self._setup(
            sample,
            options,
            objective,
            Coordinates(np.diag(scales[:k]), np.diag(1 / scales[:k]), centres[:k]),
            Layout(rows[units] * q + nodes, units, rows, len(sample.endog)),
            graph.names(names),
            True,
            Description(facts, notes, nobs=len(rows), settings=settings),
        )

    @property
    def node_names(self) -> list[str]:
        return list(self.data.outcomes)

    @cached_property
    def _graph(self) -> Graph:
        settings = self._description.settings
        ends = np.array(settings["edges"], dtype=np.intp)
        return Graph(settings["family"], len(self.data.outcomes), *ends)

    @classmethod
    def from_formula(cls, *args: Any, **options: Any) -> NoReturn:
        """Not available: the ``edges`` argument states the model."""
        raise UnavailableError(
            "A graphical model has no regressors, and so no formula. Write "
            "GraphicalModel(data[['a', 'b', 'c']], edges=[('a', 'b')])."
        )

    def fit(self, *args: Any, **options: Any) -> Any:
        held = self._read_constraints(options.get("constraints"))
        free = np.count_nonzero(held.matrix, axis=0) == 0
        graph_input.check_estimable(self._objective, free, self.node_names)
        check_memory(
            2 * self.nparams**2,
            f"A fit of {self.nparams:,} parameters",
            "Give fewer edges, or use fit_regularized.",
        )
        if self._objective.gaps and not args and options.get("start_params") is None:
            options.setdefault("maxiter", RUNAWAY)
        return super().fit(*args, **options)

    fit.__doc__ = CompositeLikelihoodModel.fit.__doc__

    def fit_regularized(
        self, alpha: Any = None, *, gamma: float = 0.5, maxiter: int = 100
    ) -> RegularizedGraphResults:
        """Select edges by an L1 penalty. There may be more of them than rows.

        For n rows it maximises ``loglike / n - alpha * sum(sd_j sd_k |edge_jk|)``,
        where the nodes' standard deviations make the penalty free of their units.
        Each set of edges on the path is refitted without the penalty and judged by
        CL-BIC: ``-2 llf + (log(n) + 4 gamma log(nodes)) tr(H^-1 J)``.

        Parameters
        ----------
        alpha : float or sequence of float, optional
            The penalty, or those to choose from. By default they fall from the
            empty graph until CL-BIC has clearly passed its minimum.
        gamma : float
            The charge for searching among many edges. 0 gives the plain CL-BIC,
            which finds more of the weak edges and more false ones.
        maxiter : int
            The most iterations for each penalty.

        Returns
        -------
        RegularizedGraphResults
        """
        if not (isinstance(gamma, numbers.Real) and 0 <= float(gamma) < np.inf):
            raise ValueError(f"gamma must be a number of at least 0, not {gamma!r}.")
        alphas = None if alpha is None else graph_input.read_penalties(alpha)
        if alphas is not None and alphas[-1] == 0:
            everything = np.ones(self.nparams, dtype=bool)
            graph_input.check_estimable(self._objective, everything, self.node_names)
        graph_input.check_twins(self._objective, self.node_names)
        lasso = EdgeLasso(self._objective, check_count("maxiter", maxiter))
        path = pd.DataFrame(lasso.path(alphas, gamma))
        estimates = np.array([self._coordinates.to_natural(x) for x in path.pop("x")])
        path.insert(1, "n_edges", (estimates[:, lasso.k :] != 0).sum(1))
        if not path["converged"].all():
            failed = path["alpha"][~path["converged"]].round(8).tolist()
            warn(
                f"The search did not converge for alpha = {listing(failed)}. Raise "
                "maxiter or alpha.",
                ConvergenceWarning,
            )
        # Of the penalties that give the best edges, the weakest shrinks them least.
        criterion = path["bic"].fillna(np.inf).to_numpy()
        best = np.flatnonzero(criterion == criterion.min())
        best = best[-1] if np.isfinite(criterion.min()) else 0
        return RegularizedGraphResults(
            self,
            self.data.wrap_output(estimates[best].copy()),
            float(path["alpha"][best]),
            gamma,
            path,
            sparse.csr_array(estimates),
        )

    def _selected(self, edges: Indices) -> Self:
        assert self._sample is not None
        other = object.__new__(type(self))
        changes = {"edges": self._options["edges"][:, edges], "selected": True}
        other._build(self._sample, **self._options | changes)
        return other

    def _read_rows(self, given: Any) -> tuple[Array, pd.Index | None]:
        """Rows of all the nodes, with their labels. Named columns match by name."""
        names = self.node_names
        if given is None:
            if self.endog is None:
                raise UnavailableError(NO_DATA)
            return self.endog, self.data.index
        table = as_container(
            pd.DataFrame(given) if isinstance(given, Mapping) else given
        )
        if isinstance(table, pd.Series):
            table = table.to_frame().T
        if isinstance(table, pd.DataFrame) and self.data.labelled:
            table = table.rename(columns=str)
            if absent := [name for name in names if name not in table]:
                raise ValueError(f"exog lacks the nodes {listing(absent)}.")
            table = table[names]
        rows = np.atleast_2d(as_table(table, "exog")[0])
        if rows.shape[1] != len(names):
            raise ValueError(f"exog must have a column for each of {listing(names)}.")
        index = getattr(table, "index", None)
        refuse_infinities(rows, "exog", names, index)
        graph_input.check_values(rows, self._graph.family, names)
        return rows, index

    def _given_neighbours(self, params: Array, rows: Array) -> Array:
        return conditional_means(self._graph, params, rows.T).T

    def _mean(self, params: Array, exog: Array) -> Array:
        return self._given_neighbours(params, self.endog)

    def predict(self, params: Any, exog: Any = None) -> Array:
        """Each node's mean given the other observed ones, in ``endog`` or new rows."""
        values = read_params(params, self.param_names)
        return self._given_neighbours(values, self._read_rows(exog)[0])

    def simulate(
        self, params: Any, repetitions: int | None = None, rng: Seed = None
    ) -> Array:
        # Unlike the inherited one, it also draws the cells that are only neighbours.
        objective, shape = self._objective, self.endog.shape
        count = 1 if repetitions is None else check_count("repetitions", repetitions)
        check_memory(
            (count - 1) * self.endog.size,
            f"{count:,} repetitions",
            "Draw fewer repetitions at a time.",
        )
        draws = objective.noise(
            self._working(params), count, np.random.default_rng(rng)
        )
        draws = draws.reshape(*shape[::-1], count).swapaxes(0, 1)
        if self._graph.is_gaussian:
            draws = (
                draws * objective.scales[:, None] + self._coordinates.origin[:, None]
            )
        return draws[..., 0] if repetitions is None else draws

    simulate.__doc__ = CompositeLikelihoodModel.simulate.__doc__

    def _term_params(self, term: str) -> list[str]:
        return [term] if term in self.param_names else []

    def _embedding(self, other: Any) -> Callable[[Array], Array] | None:
        if type(other) is not type(self) or other._graph.family != self._graph.family:
            return None
        nodes, small = self.node_names, other._graph
        if set(nodes) != set(other.node_names):
            return None
        # The other model's parameters, named as they are with the nodes in this order.
        order = np.array([nodes.index(name) for name in other.node_names])
        ends = np.sort([order[small.first], order[small.second]], axis=0)
        edges = Graph(small.family, len(nodes), *ends).names(nodes)[small.n_terms :]
        names = other.param_names[: small.n_terms] + edges
        place = {name: i for i, name in enumerate(self.param_names)}
        if set(names) - set(place):
            return None
        places = [place[name] for name in names]
        return lambda x: np.bincount(places, x, self.nparams)
