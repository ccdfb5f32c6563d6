"""Composite likelihood inference in the style of statsmodels."""

from statsmodels.iolib.smpickle import load_pickle as load

from compositelik.base.comparison import Efficiency, MLEResults
from compositelik.base.model import CompositeLikelihoodModel
from compositelik.base.nesting import compare
from compositelik.base.results import CompositeLikelihoodResults
from compositelik.base.study import efficiency_curve, simulation_study
from compositelik.base.tables import summary_col
from compositelik.base.weighting import sparse_path
from compositelik.components.lattice import grid_adjacency
from compositelik.components.weights import ClassWeights
from compositelik.errors import (
    BoundaryWarning,
    DataWarning,
    StandardErrorWarning,
    UnavailableError,
)
from compositelik.graphics.plots import (
    plot_diagnostics,
    plot_efficiency,
    plot_ellipses,
    plot_profile,
    plot_sparse_path,
)
from compositelik.inference.ratio import TestResult
from compositelik.inference.signed_root import SignedRootResult
from compositelik.models.ar1 import PairwiseAR1
from compositelik.models.auto import AutoModel
from compositelik.models.custom import ComponentModel, CompositeLikelihood
from compositelik.models.factor import PairwiseFactor
from compositelik.models.field import GaussianField
from compositelik.models.glmm import PairwiseGLMM
from compositelik.models.graphical import GraphicalModel
from compositelik.models.independence import IndependenceLikelihood
from compositelik.models.intraclass import IntraclassPairwise
from compositelik.models.maxstable import MaxStable
from compositelik.models.mvn import PseudoLikelihoodMVN
from compositelik.models.ordinal import PairwiseOrdinal
from compositelik.models.polychoric import polychoric
from compositelik.structures.spatial import Exponential, Matern, PoweredExponential

__version__ = "0.1.0"

__all__ = [
    "AutoModel",
    "BoundaryWarning",
    "ClassWeights",
    "ComponentModel",
    "CompositeLikelihood",
    "CompositeLikelihoodModel",
    "CompositeLikelihoodResults",
    "DataWarning",
    "Efficiency",
    "Exponential",
    "GaussianField",
    "GraphicalModel",
    "IndependenceLikelihood",
    "IntraclassPairwise",
    "MLEResults",
    "Matern",
    "MaxStable",
    "PairwiseAR1",
    "PairwiseFactor",
    "PairwiseGLMM",
    "PairwiseOrdinal",
    "PoweredExponential",
    "PseudoLikelihoodMVN",
    "SignedRootResult",
    "StandardErrorWarning",
    "TestResult",
    "UnavailableError",
    "compare",
    "efficiency_curve",
    "grid_adjacency",
    "load",
    "plot_diagnostics",
    "plot_efficiency",
    "plot_ellipses",
    "plot_profile",
    "plot_sparse_path",
    "polychoric",
    "simulation_study",
    "sparse_path",
    "summary_col",
]
