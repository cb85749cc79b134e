"""`marginratio evaluate`: did the metric help, on points that it has not seen?"""

from .command import run

__all__ = ["run"]
