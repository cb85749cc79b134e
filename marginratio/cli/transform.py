"""`marginratio transform`."""

import sys
from argparse import Namespace

import pandas as pd

from ..solvers.result import Result
from ..solvers.storage import replacing
from .dataset import read_for
from .destinations import check_destinations
from .report import ExitCode
from .spreadsheet import csv_text


def run(args: Namespace) -> ExitCode:
    check_destinations(args)
    result = Result.load(args.result)
    X, others = read_for(result, args)
    if result.mean is not None:
        X = X - result.mean
    if result.scale is not None:
        X = X / result.scale
    names = [f"component_{number}" for number in range(1, X.shape[1] + 1)]
    text = csv_text(pd.DataFrame(X @ result.components.T, others.index, names), others)
    if args.output is None:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    else:
        with replacing(args.output) as file:
            # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
            file.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))
    return ExitCode.DONE
