"""Keep compiled kernels on disk, and load one only if it is whole and up to date.

numba's own cache looks at a kernel's file alone, so it runs old code after a callee or a constant
in another file has changed. It also raises on a full disk, and trusts a damaged file.

Here a kernel depends on its own file and on the files with compiled code that it imports, and so
on. It must therefore read no constant from a file that has no compiled code.
"""

import ast
import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize

from .clock import clock

_TOOLS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)
_PAUSE = 0.25  # Seconds of other work, after which a person may think that compiling is over
_SOURCES: dict[str, bytes] = {}  # Of the modules that have compiled code, by name


def note_source(function: Callable[..., Any]) -> None:
    """Read a function's file as it is imported, since it may be edited before it is compiled."""
    try:
        source = Path(function.__code__.co_filename).read_bytes()
    except OSError:  # Without the source, no saved kernel can be shown to be up to date.
        source = f"# {uuid.uuid4()}".encode()
    _SOURCES[function.__module__] = source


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
        closure = [cell.cell_contents for cell in function.__closure__ or ()]
        variant = _digest(list(map(_spelled_out, signature)), processor, _TOOLS[0], closure)
        return f"{Path(function.__code__.co_filename).stem}.{function.__name__}-{variant[:16]}.nbc"

    def _seal(self, signature: Any, code: bytes) -> bytes:
        checked = vars(numba.config)["BOUNDSCHECK"]
        sources = [_SOURCES[name] for name in _reached(self._dispatcher.py_func.__module__)]
        made_from = _digest(self._name(signature), _TOOLS, checked).encode()
        return hashlib.sha256(b"\0".join([made_from, *sources, code])).hexdigest().encode()


def folder_of(kernel: Any) -> Path | None:
    """Return the folder in which a kernel is saved, if any is writable."""
    saver = kernel._cache._format
    return saver and Path(saver.locator.get_cache_path())


def _digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()


def _spelled_out(kind: Any) -> Any:
    """Describe a type, and a tuple's members. numba leaves out the names of a tuple's fields."""
    if not hasattr(kind, "types"):
        return str(kind)
    names = getattr(kind, "instance_class", None), getattr(kind, "fields", None)
    return names, list(map(_spelled_out, kind.types))


def _reached(module: str) -> list[str]:
    """Return a module, and the modules with compiled code that it imports through such modules."""
    found = [module]
    for name in found:  # The list grows as imports turn up.
        imported = _imports(_SOURCES[name], sys.modules[name].__package__)
        found += sorted(imported & _SOURCES.keys() - set(found))
    return found


@cache
def _imports(source: bytes, package: str | None) -> frozenset[str]:
    """Return the full names of all that a file imports at its top, some of which are modules."""
    names = set()
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            names |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            names |= {origin, *(f"{origin}.{each.name}" for each in node.names)}
    return frozenset(names)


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
