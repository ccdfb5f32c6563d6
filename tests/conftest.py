import json
import os
from pathlib import Path

import pandas as pd
import pytest
import statsmodels.formula
from hypothesis import settings
from studies import STUDIES
from threadpoolctl import threadpool_limits
from twins import CASES, case_id

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """As on a Dask worker: the number of BLAS threads changes the last bit."""
    with threadpool_limits(1):
        yield


@pytest.fixture(params=CASES, ids=case_id, scope="session")
def twin(request):
    build, options = request.param
    return build(**options)


@pytest.fixture(params=STUDIES)
def study(request):
    return STUDIES[request.param]


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", request.param)
    return request.param


@pytest.fixture(scope="session")
def peer_folder():
    if not (folder := os.environ.get("COMPOSITELIK_PEER_CASES")):
        pytest.skip("COMPOSITELIK_PEER_CASES does not name the folder of peer fits")
    return Path(folder)


@pytest.fixture(scope="session")
def reference(peer_folder):
    return json.loads((peer_folder.parent / "reference.json").read_text())


@pytest.fixture
def peer_case(peer_folder):
    def read(name):
        case = json.loads((peer_folder / f"{name}.json").read_text())
        return case, pd.read_csv(peer_folder / case["data"]["file"])

    return read
