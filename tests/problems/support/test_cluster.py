"""A solve waits for a cluster's first worker, but not for long."""

import threading

import numpy as np
import pytest
from distributed import Client, LocalCluster

import marginratio as mr
from marginratio.problems.support import workers
from tests.samples import blobs

PROBLEM = mr.problems.margin_ratio(*blobs(300, 3))


@pytest.fixture
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    options |= {"processes": False, "protocol": "tcp://"}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:
        yield client


def test_with_no_workers_the_time_limit_holds(client, caplog):
    with pytest.warns(mr.ConvergenceWarning, match="time_limit"):
        result = mr.solve(PROBLEM, executor=client, time_limit=0.2)
    assert result.status == "time_limit"
    assert result.rank > 0 and result.objective == np.inf
    assert "first worker" in caplog.text


def test_with_no_workers_the_solve_goes_on_here(client, caplog, monkeypatch):
    monkeypatch.setattr(workers, "_PATIENCE_SECONDS", 0.1, raising=False)
    result = mr.solve(PROBLEM, executor=client, time_limit=20)
    np.testing.assert_array_equal(result.metric, mr.solve(PROBLEM).metric)
    assert caplog.text.count("no workers") == 1


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_late_worker_is_used(client, adaptive):
    if adaptive:
        client.cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=1000)
    else:
        threading.Timer(0.5, client.cluster.scale, [1]).start()
    remote = mr.solve(PROBLEM, executor=client, time_limit=60)
    np.testing.assert_array_equal(remote.metric, mr.solve(PROBLEM).metric)
