"""Sphinx settings. The source folder is the project's, to take in the notebooks."""

import re
from pathlib import Path

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml

import compositelik
from compositelik.structures.spatial import SpatialStructure

project = "compositelik"
release = compositelik.__version__

extensions = ["myst_nb", "numpydoc", "sphinx.ext.autosummary"]
root_doc = "docs/index"
include_patterns = ["docs/*.md", "docs/api/*", "notebooks/*.ipynb", "CHANGELOG.md"]
exclude_patterns = [".*", "build"]
templates_path = [str(Path(__file__).with_name("_templates"))]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"

autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_title = f"compositelik {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_math_renderer = "mathml"
html_show_sourcelink = html_show_copyright = html_copy_source = False
html_sidebars = {"**": ["contents"]}
html_theme_options = {"navbar_center": [], "navigation_depth": 2}


def documented_elsewhere(name):
    """The classes whose members the page of the class ``name`` leaves out."""
    bases = (
        compositelik.CompositeLikelihoodModel,
        compositelik.CompositeLikelihoodResults,
    )
    return ", ".join(
        each.__name__
        for base in (*bases, SpatialStructure, dict, tuple)
        for each in base.__mro__
        if base.__name__ != name or not each.__module__.startswith("compositelik")
    )


autosummary_context = {"documented_elsewhere": documented_elsewhere}
suppress_warnings = ["config.cache"]  # that function cannot be pickled


def add_navigation(app, name, source):
    """Build the sidebar from the landing page's table, which a code host shows too."""
    if name != root_doc:
        return
    table = source[0].partition("## Contents")[2]
    for caption, links in re.findall(r"^\| (\w[\w ]*) \| (\[.*) \|$", table, re.M):
        pages = re.findall(r"\[(.*?)\]\((.*?)\.\w+\)", links)
        entries = "\n".join(f"{title} <{page}>" for title, page in pages)
        source[0] += (
            f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{entries}\n```\n"
        )


def write_mathml(translator, node):
    """Browsers set MathML themselves, so the site loads no script from elsewhere."""
    block = isinstance(node, nodes.math_block)
    tex = re.sub(r"\\[Bb]igg?\b", "", node.astext())  # docutils lacks these sizes
    translator.body.append(tex2mathml(tex, as_block=block))
    raise nodes.SkipNode


def check_api(app, env):
    known = env.get_domain("py").objects
    if absent := [n for n in compositelik.__all__ if f"compositelik.{n}" not in known]:
        raise ValueError(f"docs/api.md does not list {absent}.")


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("env-check-consistency", check_api)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
