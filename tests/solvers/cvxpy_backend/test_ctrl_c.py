"""SCS and OSQP catch Ctrl-C themselves, and the program must still get it."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import marginratio as mr
from marginratio.solvers import Cvxpy
from marginratio.solvers.cvxpy_backend import ctrl_c
from tests.samples import blobs

PROBLEM = mr.problems.margin_ratio(*blobs(30, 3), diagonal=True)
# With no accuracy to reach and no polishing, each runs until it is stopped.
ENDLESS = {
    "SCS": {"eps_abs": 0.0, "eps_rel": 0.0, "max_iters": 10**9},
    "OSQP": {"check_termination": 0, "max_iter": 10**9, "polishing": False},
}

pytestmark = pytest.mark.filterwarnings("ignore::marginratio.ConvergenceWarning")


def installed_handler():
    return ctrl_c._get_handler(signal.SIGINT)


@pytest.fixture(autouse=True)
def pythons_handler():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield installed_handler()
    signal.signal(signal.SIGINT, before)


def solve(name, seconds):
    return mr.solve(PROBLEM, Cvxpy(name, options=ENDLESS[name]), time_limit=seconds)


def wait_for_a_solver(pythons_handler):
    """Return once a solver's own handler has stayed in place, so it is past its set-up."""
    deadline, steady = time.monotonic() + 30, 0
    while steady < 10:
        assert time.monotonic() < deadline
        time.sleep(0.01)
        steady = steady + 1 if installed_handler() != pythons_handler else 0


def press(pythons_handler):
    wait_for_a_solver(pythons_handler)
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("name", ENDLESS)
def test_ctrl_c_interrupts_the_solve(name, pythons_handler):
    with ThreadPoolExecutor(1) as pool, pytest.raises(mr.Interrupted) as caught:
        pool.submit(press, pythons_handler)
        solve(name, 20)
    assert caught.value.result.status == "stopped"


def test_ctrl_c_during_a_solve_in_a_thread_also_reaches_the_main_thread(pythons_handler):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(solve, "OSQP", 20)
        with pytest.raises(KeyboardInterrupt):
            press(pythons_handler)
            running.exception()
            time.sleep(0.01)
        assert isinstance(running.exception(), mr.Interrupted)


def test_the_programs_own_handler_decides(pythons_handler):
    presses = []
    signal.signal(signal.SIGINT, lambda *_: presses.append(1))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(press, pythons_handler)
        assert solve("OSQP", 1.5).timings["total"] >= 1.5
    assert presses == [1]


@pytest.mark.parametrize("names", [("OSQP", "OSQP"), ("SCS", "OSQP")])
def test_overlapping_solves_leave_ctrl_c_working(names, pythons_handler):
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(solve, names[0], 1.0)
        wait_for_a_solver(pythons_handler)
        second = pool.submit(solve, names[1], 1.0)
        first.result(), second.result()
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
