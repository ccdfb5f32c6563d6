"""Files saved by each released format must open whole.

Add a file for each new format with ``python tests/test_saved_files.py``; never
replace an old one.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from studies import STUDIES

import compositelik as cl
from compositelik.base.storage import FORMAT_VERSION

FOLDER = Path(__file__).parent / "saved"
NEW = STUDIES["mvn"].data[:3]


def numbers(fit):
    tables = [fit.params, fit.bse, fit.pvalues, fit.conf_int(), fit.cov_params()]
    tables += [fit.compare_mle(), [fit.llf, fit.aic, fit.bic]]
    if fit.model.endog is not None:
        tables += [fit.resid, fit.predict(NEW), [fit.lr_test("kind").raw_statistic]]
    return np.concatenate([np.ravel(each) for each in tables])


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.gz")), ids=lambda p: p.name)
def test_saved_fits_open_whole(path):
    with gzip.open(path) as file:
        saved = cl.load(file)
    assert len(saved) == 8
    for fit, expected in saved:
        assert_allclose(numbers(fit), expected, rtol=1e-6)
        assert "Efficiency" in str(fit.summary())


if __name__ == "__main__":
    fits = [
        study.fit(right="center(x) + kind") for study in STUDIES.values() for _ in "ab"
    ]
    for stripped in fits[::2]:
        stripped.remove_data()
    pairs = [(pickle.loads(pickle.dumps(fit)), numbers(fit)) for fit in fits]
    with gzip.open(FOLDER / f"format-{FORMAT_VERSION}.pickle.gz", "xb") as file:
        pickle.dump(pairs, file)
