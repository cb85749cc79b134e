"""Threads, joblib workers and a Dask cluster give the result of a plain solve."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Client, LocalCluster
from joblib import Parallel, delayed
from threadpoolctl import threadpool_info, threadpool_limits

import marginratio as mr
from marginratio import problems
from tests.samples import BUILDERS, blobs

SEVERAL_TILES = blobs(4200, 3, classes=6, separation=3)


@pytest.mark.parametrize("name", ["diameter", "lmnn", "diameter-tail"])
def test_the_result_does_not_depend_on_n_jobs(name):
    problem = BUILDERS[name](*SEVERAL_TILES)
    one, three = (mr.solve(problem, n_jobs=n_jobs) for n_jobs in (None, 3))
    np.testing.assert_array_equal(one.metric, three.metric)
    assert one.lower_bound == three.lower_bound


@pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")
@pytest.mark.parametrize("name", ["diameter", "lmnn"])
def test_threads_share_a_wide_factor_and_change_no_bit(name):
    problem, helpers = BUILDERS[name](*blobs(260, 170)), set()

    def note_helpers(*_):
        helpers.update(t for t in threading.enumerate() if t.name.startswith("ThreadPool"))

    one = mr.solve(problem, "factored", max_iter=60)
    three = mr.solve(problem, "factored", max_iter=60, n_jobs=3, callback=note_helpers)
    assert helpers
    np.testing.assert_array_equal(one.metric, three.metric)
    assert one.lower_bound == three.lower_bound


def test_a_solve_ends_its_threads_even_if_its_traceback_is_kept():
    def threads():
        return {each for each in threading.enumerate() if each.name.startswith("ThreadPool")}

    before, during = threads(), []
    with pytest.raises(ZeroDivisionError) as kept:
        mr.solve(
            BUILDERS["lmnn"](*SEVERAL_TILES),
            n_jobs=2,
            callback=lambda *_: during.extend(threads() - before) or 1 / 0,
        )
    assert during
    assert kept.traceback
    assert not any(thread.is_alive() for thread in during)


def test_overlapping_solves_agree_and_restore_the_blas_limits():
    batch = [problems.margin_ratio(*blobs(200, 5, seed=seed)) for seed in range(4)]
    alone = [mr.solve(problem).metric for problem in batch]
    with threadpool_limits(2):
        before = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            np.testing.assert_array_equal([r.metric for r in pool.map(mr.solve, batch)], alone)
        assert threadpool_info() == before
    in_workers = Parallel(n_jobs=2)(delayed(mr.solve)(problem, n_jobs=2) for problem in batch)
    np.testing.assert_array_equal([result.metric for result in in_workers], alone)


@pytest.fixture
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_a_cluster_gives_the_same_result_and_gets_the_data_once(client, monkeypatch):
    sends, scatter = [], client.scatter
    monkeypatch.setattr(client, "scatter", lambda *a, **k: sends.append(1) or scatter(*a, **k))
    for count, name in enumerate(["diameter", "lmnn"], 1):
        problem = BUILDERS[name](*SEVERAL_TILES)
        remote = mr.solve(problem, executor=client)
        np.testing.assert_array_equal(remote.metric, mr.solve(problem).metric)
        assert len(sends) == count


@pytest.mark.parametrize("victims", [1, 2])
def test_workers_may_die(client, victims):
    import psutil

    problem = BUILDERS["diameter"](*SEVERAL_TILES)
    processes = [psutil.Process(nanny.pid) for nanny in client.cluster.workers.values()]

    def kill(record, metric):
        for process in processes[:victims] if record["round"] == 1 else ():
            process.kill()

    remote = mr.solve(problem, executor=client, callback=kill)
    assert not processes[0].is_running()
    np.testing.assert_array_equal(remote.metric, mr.solve(problem).metric)
