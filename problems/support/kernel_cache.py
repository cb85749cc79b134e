"""Keep compiled kernels on disk, and load one only if it is whole and up to date.

numba's own cache looks at a kernel's file alone, so it runs old code after a callee or a constant
in another file has changed. It also raises on a full disk, and trusts a damaged file.
"""

import enum
import hashlib
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize

from .clock import clock

_TOOLS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)
_PAUSE = 0.25  # Seconds of other work, after which a person may think that compiling is over


class KernelCache(caching.NullCache):
    """One file for each signature of a kernel: a seal, and then the machine code.

    The seal is a hash of the machine code and of all that it was compiled from, so one comparison
    finds both a stale file and a damaged one.
    """

    def __init__(self, dispatcher: Any):
        self._dispatcher = dispatcher
        try:
            self._format: Any = caching.CompileResultCacheImpl(dispatcher.py_func)
        except RuntimeError:  # Neither the install nor the home folder is writable.
            self._format = None

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in self._folders():
            with suppress(OSError):
                seal, _, code = (folder / self._name(signature)).read_bytes().partition(b"\n")
                if seal == self._seal(signature, code):
                    context.refresh()
                    return compiler.CompileResult._rebuild(context, *pickle.loads(code))
        _announcer.compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._format is None or not self._format.check_cachable(compiled):
            return
        code = serialize.dumps(self._format.reduce(compiled))
        path = Path(self._format.locator.get_cache_path(), self._name(signature))
        draft = path.with_suffix(f".{uuid.uuid4().hex[:8]}")
        with suppress(OSError):
            try:
                draft.write_bytes(self._seal(signature, code) + b"\n" + code)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def _folders(self) -> Iterator[Path]:
        """Yield the writable folder, and then the usual one, which an image may hold read-only."""
        if self._format is not None:
            yield Path(self._format.locator.get_cache_path())
        source = self._dispatcher.py_func.__code__.co_filename
        if chosen := vars(numba.config)["CACHE_DIR"]:
            yield Path(chosen, caching._CacheLocator.get_suitable_cache_subpath(source))
        else:
            yield Path(source).with_name("__pycache__")

    def _name(self, signature: Any) -> str:
        """Name the file so that a new version replaces the old, and variants stand side by side."""
        function = self._dispatcher.py_func
        processor = self._dispatcher.targetctx.codegen().magic_tuple()
        variant = self._digest(signature, processor, _TOOLS[0], function.__closure__)
        return f"{Path(function.__code__.co_filename).stem}.{function.__name__}-{variant[:16]}.nbc"

    def _seal(self, signature: Any, code: bytes) -> bytes:
        checked = vars(numba.config)["BOUNDSCHECK"]
        made_from = self._digest(self._dispatcher, signature, _TOOLS, checked)
        return hashlib.sha256(made_from.encode() + code).hexdigest().encode()

    def _digest(self, *values: Any) -> str:
        package = self._dispatcher.py_func.__module__.partition(".")[0]
        return hashlib.sha256(repr(_Description(package).of(values)).encode()).hexdigest()


def folder_of(kernel: Any) -> Path | None:
    """Return the folder in which a kernel is saved, if any is writable."""
    saver = kernel._cache._format
    return saver and Path(saver.locator.get_cache_path())


class _Description:
    """Spells out what numba reads: bytecode, and the values of the names in it, transitively.

    Functions and modules from outside `package` stand for themselves, by name.
    """

    def __init__(self, package: str):
        self._package = package
        self._seen: dict[FunctionType, int] = {}

    def of(self, value: Any) -> Any:
        if isinstance(value, FunctionType) and self._owns(value.__module__):
            return self._of_function(value)
        if isinstance(value, CodeType):
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_argcount
            return value.co_code, value.co_exceptiontable, names, self.of(value.co_consts)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, numba.types.Type):  # A named tuple's key holds its class.
            return str(value), self.of(value.key)
        if isinstance(value, enum.EnumMeta):
            return repr(value), self.of(dict(value.__members__))
        if isinstance(value, type):
            return repr(value), getattr(value, "_fields", None), vars(value).get("_field_defaults")
        if isinstance(value, np.ndarray):
            return value.dtype.descr, value.shape, value.tobytes()
        if isinstance(value, tuple | list):
            return type(value).__name__, getattr(value, "_fields", None), list(map(self.of, value))
        if isinstance(value, dict):
            return self.of(list(value.items()))
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, CellType):
            return self.of(value.cell_contents)
        if hasattr(value, "__wrapped__"):  # A kernel or an intrinsic
            return self.of(value.__wrapped__), self.of(getattr(value, "targetoptions", None))
        if isinstance(value, FunctionType):
            return value.__module__, value.__qualname__
        return repr(value)

    def _of_function(self, function: FunctionType) -> Any:
        if function in self._seen:
            return self._seen[function]
        self._seen[function] = len(self._seen)
        used = list(self._look_up(sorted(_names(function.__code__)), [function.__globals__]))
        parts = function.__code__, function.__defaults__, function.__closure__, used
        return function.__module__, function.__qualname__, self.of(parts)

    def _look_up(self, names: list[str], scopes: list[dict[str, Any]]) -> Iterator[tuple[str, Any]]:
        """Yield the names' values, also where they are attributes of the package's modules."""
        for scope in scopes:  # The list grows as modules turn up.
            for name in filter(scope.__contains__, names):
                yield name, (value := scope[name])
                ours = isinstance(value, ModuleType) and self._owns(value.__name__)
                if ours and not any(vars(value) is known for known in scopes):
                    scopes.append(vars(value))

    def _owns(self, module: str | None) -> bool:
        return (module or "").partition(".")[0] == self._package


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


class _Announcer:
    """Tells a person at a terminal why a solve is slow, whenever compiling begins or resumes."""

    def __init__(self) -> None:
        self._last: float | None = None

    def compiling(self) -> None:
        last, self._last = self._last, clock()  # The clock stands still while kernels compile.
        if (last is None or self._last - last > _PAUSE) and sys.stderr and sys.stderr.isatty():
            which = "kernels for this machine" if last is None else "more kernels"
            print(f"marginratio: compiling {which} (once) ...", file=sys.stderr)


_announcer = _Announcer()
