"""The terms whose sum is an objective, each in a file with all of its mathematics."""

from .hinge import Hinge
from .largest import Largest
from .point_slack import PointSlack
from .regulariser import Frobenius, Linear
from .term import Term

__all__ = ["Frobenius", "Hinge", "Largest", "Linear", "PointSlack", "Term"]
