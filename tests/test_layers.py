"""Imports run down the layers, and never in a circle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import compositelik

ROOT = Path(compositelik.__file__).parent
LAYERS = [
    "models",
    "base",
    "graphics",
    "inference",
    "likelihoods",
    "components",
    "structures",
    "densities",
]


def imports():
    """For each module, the modules of the package that it imports."""
    found = {}
    for path in ROOT.rglob("*.py"):
        parts = path.relative_to(ROOT.parent).with_suffix("").parts
        nodes = ast.walk(ast.parse(path.read_text()))
        found[".".join(parts).removesuffix(".__init__")] = [
            (node.module, alias.name)
            for node in nodes
            if isinstance(node, ast.ImportFrom)
            and node.module.startswith("compositelik")
            for alias in node.names
        ]
    return {
        module: {f"{a}.{b}" if f"{a}.{b}" in found else a for a, b in names}
        for module, names in found.items()
    }


def depth(module):
    layer = module.split(".")[1]
    return LAYERS.index(layer) if layer in LAYERS else len(LAYERS)


def test_no_module_imports_from_a_layer_above():
    graph = imports()
    del graph["compositelik"]
    upward = [(a, b) for a in graph for b in graph[a] if depth(b) < depth(a)]
    assert not upward


def test_there_is_no_cycle():
    graph = imports()
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)
