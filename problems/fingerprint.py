"""A hash that ties a saved result to its problem. Saved files depend on it: never change it."""

import hashlib
from collections.abc import Iterator

import numpy as np

from .problem import Problem
from .rows import AllPairs, ExplicitSet, Impostors
from .terms import Loss


def fingerprint(problem: Problem) -> str:
    """Hash X and the constraint sets, which give a dual's constraint numbers their meaning.

    Weights and margins are left out: rounding makes computed ones differ between machines,
    and multipliers give a valid bound under any of them.
    """
    digest = hashlib.sha256()
    for part in _parts(problem):
        if isinstance(part, str):
            digest.update(part.encode())
        else:
            digest.update(np.array(part.shape, "<i8").tobytes())
            digest.update(np.ascontiguousarray(part, "<f8").tobytes())
    return digest.hexdigest()


def _parts(problem: Problem) -> Iterator[str | np.ndarray]:
    yield problem.X
    for term in problem.terms:
        yield type(term).__name__
        rows = term.rows if isinstance(term, Loss) else None
        if isinstance(rows, ExplicitSet):
            yield from rows._listed[:3]
        elif isinstance(rows, AllPairs):
            yield from (rows.relation, rows.labels)
        elif isinstance(rows, Impostors):
            yield from (rows.labels, rows.targets)
