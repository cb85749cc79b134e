"""Refuse a request that cannot fit, before anything is allocated."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from .arrays import Floats
from .errors import TooLargeError

_ALWAYS_FITS = 2**28
_PROCESS = Path("/proc/self")


def usable_memory() -> float:
    """Return the bytes left under the machine's, the control groups' and the process's limits."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().total - used.rss]
    if hasattr(psutil, "RLIMIT_AS"):
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            room.append(cap - used.vms)
    for path in _limit_files():
        with suppress(OSError, ValueError):  # A group without a limit has no file, or says "max".
            room.append(int(path.read_text()) - used.rss)
    return float(min(room))


def require_memory(needed: float, what: str, advice: str) -> None:
    """Raise `TooLargeError` unless `needed` bytes fit."""
    if needed > _ALWAYS_FITS and needed > (usable := usable_memory()):
        raise TooLargeError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB is "
            f"usable. {advice}"
        )


def require_copies(X: Floats, copies: float) -> None:
    """Raise `TooLargeError` unless a builder's work fits, which is this many times its (n, p) X."""
    what = f"Building this problem on {len(X):,} x {X.shape[1]:,} points"
    require_memory(copies * X.nbytes, what, "Use fewer points or features.")


def _limit_files() -> Iterator[Path]:
    """Yield the memory limit's file for this process's control group and each visible ancestor.

    Containers, Slurm jobs and systemd services are all limited this way, often on an ancestor.
    """
    groups: dict[str, PurePosixPath] = {}
    for line in _lines("cgroup"):
        _, controllers, group = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(group))
    for line in _lines("mountinfo"):
        place, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind == "cgroup2":
            own, name = groups.get(""), "memory.max"
        elif kind == "cgroup" and "memory" in options.split(","):
            own, name = groups.get("memory"), "memory.limit_in_bytes"
        else:
            continue
        # A container's mount starts at its own group, not at the top of the hierarchy.
        top, mounted_at = map(_unescaped, place.split(" ")[3:5])
        if own is not None and own.is_relative_to(top):
            below = own.relative_to(top)
            yield from (Path(mounted_at, folder, name) for folder in (below, *below.parents))


def _lines(name: str) -> list[str]:
    try:
        return list(map(os.fsdecode, (_PROCESS / name).read_bytes().splitlines()))
    except OSError:  # Only Linux has control groups.
        return []


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
