"""Files saved by each released format must open whole.

Add a file for each new format with ``python tests/test_saved_files.py``; never
replace an old one.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catalogue import MODELS, frame
from numpy.testing import assert_allclose
from studies import STUDIES

import compositelik as cl
from compositelik.base.storage import FORMAT_VERSION

FOLDER = Path(__file__).parent / "saved"
NEW = STUDIES["mvn"].data[:3]
pytestmark = pytest.mark.skipif(
    pd.__version__.startswith("2."),
    reason="The files were written under pandas 3, whose pickles pandas 2 cannot read.",
)


def numbers(fit):
    tables = [fit.params, fit.bse, fit.pvalues, fit.conf_int(), fit.cov_params()]
    tables += [fit.compare_mle(), [fit.llf, fit.aic, fit.bic]]
    if fit.model.endog is not None:
        tables += [fit.resid, fit.predict(NEW), [fit.lr_test("kind").raw_statistic]]
    return np.concatenate([np.ravel(each) for each in tables])


@pytest.mark.parametrize("path", sorted(FOLDER.glob("format-*")), ids=lambda p: p.name)
def test_saved_fits_open_whole(path):
    with gzip.open(path) as file:
        saved = cl.load(file)
    assert len(saved) == 8
    for fit, expected in saved:
        assert_allclose(numbers(fit), expected, rtol=1e-6)
        assert "Efficiency" in str(fit.summary())


def common_numbers(fit):
    tables = [fit.params, fit.conf_int(), fit.cov_params(), [fit.llf, fit.aic]]
    if fit.model.endog is not None:
        tables += [[fit.model.loglike(fit.params)], fit.predict()]
    return np.concatenate([np.ravel(each) for each in tables])


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("families-*")), ids=lambda p: p.name
)
def test_saved_fits_of_every_family_open_whole(path):
    with gzip.open(path) as file:
        saved = cl.load(file)
    assert len(saved) >= 24
    for fit, expected in saved:
        assert_allclose(common_numbers(fit), expected, rtol=1e-6)
        assert "Composite log-lik." in str(fit.summary())


def save(stem, fits, measure):
    for stripped in fits[::2]:
        stripped.remove_data()
    pairs = [(pickle.loads(pickle.dumps(fit)), measure(fit)) for fit in fits]
    if not (path := FOLDER / f"{stem}-{FORMAT_VERSION}.pickle.gz").exists():
        with gzip.open(path, "xb") as file:
            pickle.dump(pairs, file)


if __name__ == "__main__":
    fits = [
        study.fit(right="center(x) + kind") for study in STUDIES.values() for _ in "ab"
    ]
    save("format", fits, numbers)
    # The last two hold code, whose pickles do not outlive a version of Python.
    builders = list(MODELS.values())[3:-2]
    save("families", [b(frame()).fit() for b in builders for _ in "ab"], common_numbers)
