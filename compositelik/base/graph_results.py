"""Results of a graphical model: its edges as tables and as a plot."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.iolib.smpickle import save_pickle

from compositelik._types import Array, Indices
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.base.tables import Summary, Table, significant
from compositelik.errors import BoundaryWarning, UnavailableError, check_level, listing
from compositelik.graphics.network import draw_network, draw_path
from compositelik.inference.intervals import quantile

SELECTION = (
    "The edges were selected from the same data, which standard errors and tests "
    "ignore: p-values are too small, and weak edges are overstated. For valid "
    "inference, fit these edges to other rows."
)
# With missing cells, a search that has a maximum ends well within so many steps.
RUNAWAY = 70


class _Network:
    """What any estimate of a graph offers."""

    model: Any
    params: Any

    def _by_node(self, matrix: Array) -> pd.DataFrame:
        return pd.DataFrame(matrix, *[self.model.node_names] * 2)

    @property
    def interactions(self) -> pd.DataFrame:
        """The edges as a symmetric matrix; zero on the diagonal and where none is."""
        return self._by_node(self.model._graph.interaction(np.asarray(self.params)))

    @property
    def precision(self) -> pd.DataFrame:
        """The inverse covariance of Gaussian nodes: an edge is minus an entry."""
        if not self.model._graph.is_gaussian:
            raise UnavailableError("Only Gaussian nodes have one; see interactions.")
        return self._by_node(self.model._graph.precision(np.asarray(self.params)))

    @property
    def _strength(self) -> pd.DataFrame:
        """The interactions; of Gaussian nodes, as partial correlations."""
        if not self.model._graph.is_gaussian:
            return self.interactions
        root = np.sqrt(np.diag(self.precision))
        return self.interactions / np.outer(root, root)

    def _edge_table(self, **columns: Any) -> pd.DataFrame:
        graph, nodes = self.model._graph, np.array(self.model.node_names, dtype=object)
        table = {"first": nodes[graph.first], "second": nodes[graph.second]}
        for name, values in {"coef": self.params, **columns}.items():
            table[name] = np.asarray(values)[graph.n_terms :]
        if graph.is_gaussian:
            table["partial_corr"] = self._strength.to_numpy()[graph.first, graph.second]
        return pd.DataFrame(table, self.model.param_names[graph.n_terms :])

    def predict(self, exog: Any = None, transform: bool = True) -> Any:
        """The mean of each node, missing or not, given the other observed nodes.

        It is NaN for a count with a missing neighbour, and where too many nodes are
        missing to sum out.

        Parameters
        ----------
        exog : DataFrame or array_like, optional
            New rows of all the nodes; by default the model's own.
        transform : bool
            Taken for statsmodels' sake.

        Returns
        -------
        DataFrame or ndarray
        """
        rows, index = self.model._read_rows(exog)
        means = self.model._given_neighbours(np.asarray(self.params), rows)
        return self.model.data.label_rows(means, index)


class GraphicalResults(_Network, CompositeLikelihoodResults):
    """The results of ``GraphicalModel.fit``."""

    def _review(self, default_cov: bool, warn_convergence: bool) -> None:
        graph, fit = self.model._graph, self._maximum
        if self._ran_away():
            x = np.abs(fit.x * self.model._objective.unit)[::-1]
            worst = np.array(self.model.param_names)[::-1][x > x.max() / 10].tolist()
            raise UnavailableError(
                f"{listing(worst)} grow without bound: some node is predicted "
                "perfectly by its neighbours (separation), if only in the few rows "
                "that hold them all. Give fewer edges, leave out the nodes that are "
                "missing most, or use fit_regularized."
            )
        if not graph.is_gaussian:
            self._refuse_separation()
        super()._review(default_cov, warn_convergence)
        try:
            fit.objective.law(fit.x)
        except UnavailableError as error:
            message = (
                f"{error} The estimates and their empirical errors describe the "
                "conditionals, but nothing can be simulated from them."
            )
            # Half of the absent edges between counts come out positive by chance.
            bound = quantile(0.01 / len(graph.first), self._df) * self.bse
            clear = (self.params > bound)[graph.n_terms :].any()
            if graph.is_gaussian or clear:
                self._alert(message, BoundaryWarning)
            else:
                self._notes.append(message)

    def _ran_away(self) -> bool:
        long = not self.converged and self._maximum.iterations == RUNAWAY
        return long and bool(self.model._objective.gaps)

    def _refuse_separation(self) -> None:
        fit = self._maximum
        try:
            fit.bread  # noqa: B018 - raises if H is singular
        except UnavailableError:
            here = fit.objective.terms(fit.x).totals()[1]  # type: ignore[attr-defined]
            scale = np.sqrt(here.diagonal() + 1e-9)
            free = np.eye(len(here)) if fit.basis is None else fit.basis
            free = np.linalg.qr(free * scale[:, None])[0]
            unit = free.T @ (here / np.outer(scale, scale)) @ free
            values, vectors = np.linalg.eigh(unit)
            reach = np.abs(free @ vectors[:, values <= max(values[0], 1e-11)]).max(1)
            lost = np.flatnonzero(reach > 1e-3)[::-1]
            if self.converged or fit.iterations < self.mle_settings["maxiter"]:
                raise UnavailableError(
                    f"{listing(self.model.param_names[i] for i in lost)} have no "
                    "finite, unique estimate: some node is predicted perfectly by its "
                    "neighbours (separation), or they are collinear. Give fewer edges, "
                    "or use fit_regularized."
                ) from None

    @property
    def edges(self) -> pd.DataFrame:
        """A row for each edge: its nodes, estimate, error, p-value and 95% interval."""
        lower, upper = self.conf_int().T
        return self._edge_table(
            se=self.bse, pvalue=self.pvalues, lower=lower, upper=upper
        )

    def plot_network(self, alpha: float | None = 0.05, *, ax: Any = None) -> Any:
        """Plot the nodes on a circle, joined by lines as wide as their edges.

        Parameters
        ----------
        alpha : float or None
            Draw the edges with a p-value below this; None draws all.
        ax : Axes, optional

        Returns
        -------
        Figure
        """
        graph, strength = self.model._graph, self._strength
        if alpha is not None:
            clear = self.pvalues[graph.n_terms :] < check_level(alpha)
            strength = strength * graph.symmetric(clear)
        return draw_network(strength, ax)

    def wald_test_terms(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available: ``wald_test`` takes any set of edges."""
        raise UnavailableError(
            "A graphical model has no formula terms. Test edges with wald_test or "
            "lr_test, such as lr_test(['edge(a,b)', 'edge(a,c)'])."
        )

    def get_prediction(self, exog: Any = None, transform: bool = True) -> NoReturn:
        """Not available: ``predict`` gives the means, and ``delta_method`` errors."""
        raise UnavailableError(
            "A graphical model has no regression mean. predict gives each node's mean "
            "given its neighbours; for intervals, pass model.predict to delta_method."
        )


@dataclass(repr=False, eq=False)
class RegularizedGraphResults(_Network):
    """The results of ``GraphicalModel.fit_regularized``.

    Attributes
    ----------
    params : Series or ndarray
        The penalised estimates, which are zero for an edge that is left out.
    alpha : float
        The penalty in use.
    path : DataFrame
        For each ``alpha``: ``n_edges``, whether the search ``converged``, and the
        ``llf``, ``effective_params`` and ``bic`` of the unpenalised fit on its edges.
    """

    model: Any
    params: Any
    alpha: float
    gamma: float
    path: pd.DataFrame
    _steps: Any  # the penalised estimates, as a sparse row for each alpha

    @property
    def converged(self) -> bool:
        return bool(self.path["converged"].all())

    @cached_property
    def _chosen(self) -> Indices:
        return np.flatnonzero(np.asarray(self.params)[self.model._graph.n_terms :])

    @property
    def edges(self) -> pd.DataFrame:
        """A row for each selected edge: its nodes and its penalised estimate."""
        return self._edge_table().iloc[self._chosen]

    @property
    def path_params(self) -> pd.DataFrame:
        """The penalised estimates, with a row for each ``alpha`` of the path."""
        index = pd.Index(self.path["alpha"])
        return pd.DataFrame(self._steps.toarray(), index, self.model.param_names)

    def refit(self, **fit_kwds: Any) -> Any:
        """Fit the selected edges without the penalty, which shrinks them.

        Its standard errors take the edges as given, and its summary says so. An
        edge whose nodes have an empty cell keeps its penalised value, with a warning.

        Parameters
        ----------
        **fit_kwds
            As for ``fit``.

        Returns
        -------
        GraphicalResults
        """
        model = self.model._selected(self._chosen)
        lost = self.edges["coef"][model._objective.unbounded_edges()]
        hold = len(lost) and fit_kwds.get("constraints") is None
        if hold:
            fit_kwds["constraints"] = lost.to_dict()
        try:
            results = model.fit(**fit_kwds)
        except UnavailableError as error:
            advice = "select fewer edges with a larger alpha"
            message = str(error).replace("use fit_regularized", advice)
            raise UnavailableError(message) from None
        if hold:
            results._alert(
                f"An empty cell leaves {listing(lost.index)} no finite estimate "
                "without the penalty. The penalised value is kept, and the other "
                "standard errors take it as known.",
                BoundaryWarning,
            )
        return results

    def _no_inference(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available for a penalised estimate."""
        raise UnavailableError(
            "A penalised estimate has no valid standard errors. refit() gives those "
            "that take the selected edges as given; for valid ones, fit these edges "
            "to other rows."
        )

    conf_int = cov_params = _no_inference
    bse = tvalues = pvalues = property(_no_inference)

    def plot_network(self, *, ax: Any = None) -> Any:
        """Plot the selected edges, on ``ax`` if given, and return the figure."""
        return draw_network(self._strength, ax)

    def plot_path(self, *, ax: Any = None) -> Any:
        """Plot CL-BIC along the path, on ``ax`` if given, and return the figure."""
        return draw_path(self.path, self.alpha, ax)

    def summary(self) -> Summary:
        """The selected edges, and how they were chosen."""
        model, edges = self.model, self.edges["coef"]
        facts = model._description.facts | {
            "Edges": f"{len(edges)} of {len(model._graph.first)}",
            "Independent units": str(model.n_units),
            "alpha": significant(self.alpha),
        }
        rows = [[f"{name}:", value] for name, value in facts.items()]
        tables = [Table(rows, title="Penalised Composite Likelihood Results")]
        if len(edges):
            rows = [[str(name), significant(coef)] for name, coef in edges.items()]
            tables.append(Table(rows, ["", "coef"]))
        notes = ["The estimates are shrunk towards zero, and have no standard errors."]
        if len(self.path) > 1:
            notes.append(
                f"Of {len(self.path)} penalties, alpha has the least CL-BIC of the "
                f"unpenalised fit on its edges, with gamma = {self.gamma:g}."
            )
        if not self.converged:
            notes.insert(0, "Warning: the search did not converge for every alpha.")
        notes += model._description.notes
        return Summary(tables, [f"[{i}] {note}" for i, note in enumerate(notes, 1)])

    def save(self, fname: Any) -> None:
        """Pickle the results, with the data; ``compositelik.load`` reads them."""
        save_pickle(self, fname)
