"""A hash that ties a saved result to its problem. Saved files depend on it: never change it."""

import hashlib

import numpy as np

from .problem import Problem


def fingerprint(problem: Problem) -> str:
    """Hash X and the constraint sets, which give a dual's constraint numbers their meaning.

    Weights and margins are left out: rounding makes computed ones differ between machines,
    and multipliers give a valid bound under any of them.
    """
    digest = hashlib.sha256()
    named = (part for term in problem.terms for part in (type(term).__name__, *term.identity()))
    for part in (problem.X, *named):
        if isinstance(part, str):
            digest.update(part.encode())
        else:
            digest.update(np.array(part.shape, "<i8").tobytes())
            digest.update(np.ascontiguousarray(part, "<f8").tobytes())
    return digest.hexdigest()
