"""Keep Ctrl-C working around solvers that catch it themselves.

SCS and OSQP swap in a handler of their own for the length of a call. Each remembers one previous
handler, so calls that overlap in threads put back each other's, and Python's is lost for good.
"""

import _thread
import ctypes
import signal
import threading
from collections.abc import Callable
from typing import Any

# Unlike the `signal` module, these see the handler that is really installed, from any thread.
_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)

_lock = threading.Lock()
_running, _presses = 0, 0
_handler: int | None = None


def run_sharing_ctrl_c(run: Callable[[], Any], was_interrupted: Callable[[Any], bool]) -> Any:
    """Return a solver's answer, and hand a Ctrl-C that it caught on to the program.

    That raises `KeyboardInterrupt`, here and in the main thread. If the program ignores the signal
    or has a handler that returns, the answer is None, and the solver should run again.
    """
    global _running, _presses, _handler
    with _lock:
        if _running == 0:
            _handler = _get_handler(signal.SIGINT)
        _running, presses_before = _running + 1, _presses
    try:
        answer = run()
    finally:
        with _lock:
            _running -= 1
            if _running == 0 and _get_handler(signal.SIGINT) != _handler:
                _set_handler(signal.SIGINT, _handler)
    if not was_interrupted(answer):
        return answer

    with _lock:  # One press stops all the calls that are running, and is handed on once.
        first = _presses == presses_before
        _presses += first
    stops = signal.getsignal(signal.SIGINT) in (signal.default_int_handler, signal.SIG_DFL)
    if first and not (stops and threading.current_thread() is threading.main_thread()):
        _thread.interrupt_main()
    if stops:
        raise KeyboardInterrupt
    return None
