"""Replicated work on a Dask cluster of two processes, on loopback."""

import os
import time

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_array_equal
from studies import STUDIES
from test_field import build

import compositelik as cl


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def bootstrap():
    options = {"repetitions": 100}
    return STUDIES["intraclass"].model().fit(cov_type="bootstrap", cov_kwds=options).bse


def simulated_j():
    return build().fit(cov_type="simulation").bse


def study():
    model = STUDIES["series"].model()
    return cl.simulation_study(model, model.fit().params, 100, rng=0)


def bootstrap_test():
    return STUDIES["mvn"].fit().lr_test("y.z = 0", "bootstrap", repetitions=99).pvalue


@pytest.mark.parametrize("work", [bootstrap, simulated_j, study, bootstrap_test])
def test_a_cluster_gives_the_serial_numbers(client, work):
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as stream:
        found = work()
    assert stream.data
    assert_array_equal(found, work())


def test_the_data_go_to_each_worker_once(client, tmp_path):
    log, here = tmp_path / "arrivals", os.getpid()
    workers = sorted(client.run(os.getpid).values())

    def arrivals():
        return sorted(map(int, log.read_text().split()))

    class Data:
        def __init__(self):
            self.y = np.random.default_rng(0).normal(size=50)

        def __setstate__(self, state):
            vars(self).update(state)
            with log.open("a") as file:
                print(os.getpid(), file=file)

    def simulate(params, rng):
        # Dask leaves quick work with the first worker, so be slow until it is shared.
        if os.getpid() != here and set(arrivals()) != set(workers):
            time.sleep(0.02)
        return rng.normal(params[0], size=len(data.y))

    data = Data()
    model = cl.CompositeLikelihood(
        lambda params, y=None: -(((data.y if y is None else y) - params[0]) ** 2) / 2,
        {"mean": 0.0},
        simulate=simulate,
    )
    with joblib.parallel_config(backend="dask"):
        model.fit(cov_kwds={"repetitions": 2000})  # in 80 batches
    assert arrivals() == workers
