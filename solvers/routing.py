"""Which inner solver "auto" uses."""
from .factored.method import FactoredMethod
from .ipm.method import InteriorPointMethod
from ..problems.terms import PointSlack


def fastest_method(frame, tol):
    if frame.size <= 24 or frame.problem.diagonal or any(isinstance(t, PointSlack) for t in frame.problem.terms):
        return InteriorPointMethod()
    return FactoredMethod()
