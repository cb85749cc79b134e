"""The terms whose sum is an objective, each in a file with all of its mathematics."""

from .frobenius import Frobenius
from .hinge import Hinge
from .largest import Largest
from .linear import Linear
from .point_slack import PointSlack
from .term import Term

__all__ = ["Frobenius", "Hinge", "Largest", "Linear", "PointSlack", "Term"]
