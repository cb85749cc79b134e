"""The one way in which this package compiles a function."""

import gc
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic, register_jitable

from .clock import compiling
from .kernel_cache import KernelCache, note_source

Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    note_source(function)
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**options)(function)
    if dispatcher is not function:  # NUMBA_DISABLE_JIT hands it back as it is.
        # Set on each kernel, as numba's listeners would also run for other people's functions.
        dispatcher._cache = KernelCache(dispatcher)
        dispatcher.compile = compiling()(partial(_for_plain_types, dispatcher.compile))
    return cast(Function, dispatcher)


def _for_plain_types(compile: Callable[..., Any], types: tuple[Any, ...]) -> Any:
    """Without this, numba compiles a kernel again for each constant that another passes to it."""
    # numba makes millions of small objects, and looking among them for cycles takes much time.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return compile(tuple(map(numba.types.unliteral, types)))
    finally:
        if collecting:
            gc.enable()


def kernel(function: Function) -> Function:
    """Compile lazily, with IEEE arithmetic in the written order."""
    return _compile(function, fastmath=False)


def summing_kernel(function: Function) -> Function:
    """Compile lazily, free to reorder sums so that they use vector instructions.

    Call it only from Python. A kernel that calls it gets a copy of its own, which may sum in
    another order, and then a cached process gives other bits than the one that compiled.
    """
    return _compile(function, fastmath={"reassoc", "contract"})


def flat(compiled: Function) -> Function:
    """Mark a kernel that allocates no array. With no references to count, it compiles sooner."""
    getattr(compiled, "targetoptions", {})["_nrt"] = False
    return compiled


def subroutine(function: Function) -> Function:
    """Do as `kernel` does, for a function that only kernels call.

    It needs no code to unpack Python's objects, which can take longer to compile than it does.
    """
    note_source(function)
    return cast(Function, register_jitable(error_model="numpy", fastmath=False)(function))


def emitted(generator: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function for kernels out of one that writes its LLVM code."""
    note_source(generator)
    return intrinsic(generator)


def inlined(function: Function) -> Function:
    """Paste a helper into its callers, which spares a hot loop the reference counting."""
    note_source(function)
    return cast(Function, numba.njit(inline="always")(function))


note_source(_compile)  # The options in this file shape every kernel.
