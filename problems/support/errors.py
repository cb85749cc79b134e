"""The errors and warnings that both problems and solvers use."""

import sys
import warnings
from pathlib import Path
from types import FrameType

# Added to an exception from the caller's own code, so that no solver takes it for its own.
CALLERS_NOTE = "It was raised by the function of a Smooth term."


class TooLargeError(ValueError):
    """The request is past a stated size limit, or cannot fit in memory."""


class DataWarning(UserWarning):
    """The data is usable, but odd in a way that affects the result."""


class ConvergenceWarning(UserWarning):
    """A solve ended before its gap reached the tolerance."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the first caller outside this package."""
    package = str(Path(__file__).parents[2])
    level = 2
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
