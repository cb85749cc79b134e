"""The one way in which this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the install nor the home folder is writable.
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile lazily, with IEEE arithmetic in the written order."""
    return _compile(function, fastmath=False)


def summing_kernel(function: Function) -> Function:
    """Compile lazily, free to reorder sums so that they use vector instructions.

    Call it only from Python. A kernel that calls it gets a copy of its own, which may sum in
    another order, and then a cached process gives other bits than the one that compiled.
    """
    return _compile(function, fastmath={"reassoc", "contract"})


def emitted(generator: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function for kernels out of one that writes its LLVM code."""
    return intrinsic(generator)


def inlined(function: Function) -> Function:
    """Paste a helper into its callers, which spares a hot loop the reference counting."""
    return cast(Function, numba.njit(inline="always")(function))
