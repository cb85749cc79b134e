"""The files that a command writes. They are checked before the work, so that none is lost."""

import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..problems.support.files import check_replaceable, replacing
from ..solvers.reports.comparison import require_matplotlib
from .arguments import flag

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INPUTS = (
    *("data", "labels", "pairs", "triplets", "result", "prior", "warm_start"),
    *("documents", "matches", "test_matches", "query_ids", "document_ids", "test_query_ids"),
    *("test", "test_labels", "test_pairs", "test_triplets"),
)
_OUTPUTS = ("output", "plot")
_PICTURE_SUFFIXES = (".png", ".pdf", ".svg")


def check_destinations(args: Namespace, suffix: str | None = None) -> None:
    """Raise unless --output and --plot can be written, and over no input.

    `suffix` is that of --output, if the command writes only one format.
    """
    given = {option: value for option, value in vars(args).items() if value is not None}
    taken = [given[option] for option in _INPUTS if option in given] + given.get("more_data", [])
    for option in filter(given.__contains__, _OUTPUTS):
        path = given[option]
        for other in taken:
            if _same_file(path, other):
                raise ValueError(f"{flag(option)} would overwrite {other}. Choose another name.")
        check_replaceable(path)
        taken.append(path)
    if suffix and Path(given.get("output", "")).suffix.lower() not in ("", suffix):
        raise ValueError(f"--output {args.output} must end in {suffix}.")
    if "plot" in given:
        if Path(args.plot).suffix.lower() not in _PICTURE_SUFFIXES:
            raise ValueError(f"--plot {args.plot} must end in {', '.join(_PICTURE_SUFFIXES)}.")
        require_matplotlib()


def save_picture(path: str, draw: Callable[["Figure"], object]) -> None:
    """Draw on a figure that needs no display, and save it."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    draw(figure)
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), dpi=150)


def _same_file(first: str, second: str) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        # A file in a folder of Parquet files is a part of it.
        places = [Path(first), *Path(first).resolve().parents]
        return any(os.path.samefile(place, second) for place in places)
    return os.path.realpath(first) == os.path.realpath(second)
