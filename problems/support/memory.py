"""Refuse a request that cannot fit, before anything is allocated."""

from pathlib import Path

from .errors import TooLargeError

_ALWAYS_FITS = 2**28
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def usable_memory() -> float:
    """Return the bytes left under the machine's, the container's and the process's limits."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().total - used.rss]
    if hasattr(psutil, "RLIMIT_AS"):
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            room.append(cap - used.vms)
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        room.append(int(text) - used.rss)
    return float(min(room))


def require_memory(needed: float, what: str, advice: str) -> None:
    """Raise `TooLargeError` unless `needed` bytes fit."""
    if needed > _ALWAYS_FITS and needed > (usable := usable_memory()):
        raise TooLargeError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {usable / 1e9:,.1f} GB is "
            f"usable. {advice}"
        )
