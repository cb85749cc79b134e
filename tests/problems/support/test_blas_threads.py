"""BLAS is limited whichever thread solves, and gets its threads back afterwards."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
import scipy.linalg  # noqa: F401
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import marginratio as mr
from marginratio.problems.support import blas_threads as module
from marginratio.problems.support.blas_threads import one_blas_thread
from marginratio.problems.support.workers import Workers
from tests.samples import blobs


def counts():
    """Return the thread counts of the libraries that have threads; SCS's copy has none."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {pool["num_threads"] for pool in pools if pool.get("threading_layer") != "disabled"}


@pytest.fixture(autouse=True, params=["nobody is in control", "the main thread is in control"])
def three_threads(request):
    with threadpool_limits(3, user_api="blas"):
        if request.param == "nobody is in control":
            OpenBLASController.clear_controlling_thread()
        yield
        assert counts() == {3}


def test_solves_are_limited_in_the_main_thread_and_then_in_another():
    def counts_in_a_solve():
        seen, problem = set(), mr.problems.margin_ratio(*blobs(30, 3))
        mr.solve(problem, callback=lambda *_: seen.update(counts()))
        return seen

    with ThreadPoolExecutor(1) as pool:
        for run in (counts_in_a_solve, lambda: pool.submit(counts_in_a_solve).result()) * 2:
            assert run() == {1}
            assert counts() == {3}


def test_the_first_in_need_not_be_the_last_out():
    first, second = ExitStack(), ExitStack()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.enter_context, one_blas_thread()).result()
        other.submit(second.enter_context, one_blas_thread()).result()
        assert counts() == {1}
        one.submit(first.close).result()
        assert counts() == {1}
        other.submit(second.close).result()
        assert counts() == {3}
        # Both threads are still alive, and neither has kept control.
        with threadpool_limits(2, user_api="blas"):
            assert counts() == {2}


def test_an_error_in_an_inner_limit_leaves_the_outer_one():
    with one_blas_thread():
        with pytest.raises(ZeroDivisionError), one_blas_thread():
            raise ZeroDivisionError
        assert counts() == {1}


@pytest.fixture
def library(monkeypatch):
    class Mkl(threading.local):
        internal_api, num_threads = "mkl", 8

        def set_num_threads(self, count):
            self.num_threads = count

    library = Mkl()
    controller = SimpleNamespace(select=lambda **_: SimpleNamespace(lib_controllers=[library]))
    monkeypatch.setattr(module, "get_cached_controller", lambda: controller)
    return library


def test_a_count_per_thread_is_set_in_the_threads_of_a_solve(library):
    both = threading.Barrier(2, timeout=10)

    def count(_):
        both.wait()
        return library.num_threads

    with one_blas_thread(), closing(Workers(2)) as workers:
        assert list(workers.map(count, range(2))) == [1, 1]


def test_a_library_with_a_count_per_thread_is_set_and_restored_in_each(library):
    def inside_and_after():
        with one_blas_thread():
            inside = library.num_threads
        return inside, library.num_threads

    with one_blas_thread(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(inside_and_after).result() == (1, 8)
        assert library.num_threads == 1
    assert library.num_threads == 8
