"""Run the Python blocks of the README and of each page, with warnings as errors."""

import contextlib
import io
import re
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parent


def run(page):
    names = {"__name__": "__main__"}
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S):
        with contextlib.redirect_stdout(io.StringIO()):
            exec(compile(block, page.name, "exec"), names)
    plt.close("all")


if __name__ == "__main__":
    plt.switch_backend("agg")
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]:
            print(page.name, flush=True)
            run(page)
