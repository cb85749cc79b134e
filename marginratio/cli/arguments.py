"""The commands and their flags."""

import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable, Collection, Mapping, Sequence

from .. import __version__
from ..solvers.backends import NAMED
from ..solvers.options import DEFAULT_TOLERANCE

# By what they learn from. The first of each is the default.
PROBLEMS_FOR = {
    "labels": ("margin-ratio", "lmnn", "lmml", "soft-lmnn", "sparse-lmnn", "transfer"),
    "pairs": ("soft-pairs", "itml", "mmc"),
    "triplets": ("soft-triplets",),
}
PROBLEMS = tuple(name for names in PROBLEMS_FOR.values() for name in names)
BUNDLED = ("iris", "wine", "breast_cancer", "digits")
DEFAULT_FOLDS = 5
SIDES = ("queries", "both")
SOLVERS_OF_SMOOTH_LOSSES = ("factored", "clarabel", "scs")

# Transfer is for those who have a prior, and MMC often has no optimum.
EVALUATED_FOR = {
    "labels": ("soft-lmnn", "lmnn", "lmml", "margin-ratio"),
    "pairs": ("soft-pairs", "itml"),
    "triplets": ("soft-triplets",),
}
# `evaluate` runs many solves, and one that cannot finish should not hold up the table.
_EVALUATION_SECONDS = 60.0


class Unchosen(str):
    """A flag's default, which gives way to one that suits the data or the problem."""


def parser() -> ArgumentParser:
    """Return the parser. It takes no abbreviations, which a new flag could make ambiguous."""
    top = ArgumentParser(
        prog="marginratio",
        description="Learn a Mahalanobis metric, and certify how close it is to the optimum.",
        epilog="Exit codes: 0 for optimal, 1 for another status, 2 for bad input.",
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"marginratio {__version__}")
    commands = top.add_subparsers(dest="command", required=True)

    def command(name: str, operands: str, purpose: str) -> ArgumentParser:
        usage = f"marginratio {name} {operands} [options]" if operands else None
        return commands.add_parser(
            name, usage=usage, help=purpose, description=purpose, allow_abbrev=False
        )

    _add_solve(command("solve", "DATA", "Learn a metric from labels, pairs, triplets or matches."))
    _add_evaluate(command("evaluate", "DATA", "Score learned metrics on held-out rows."))
    _add_compare(
        command("compare", "DATA...", "Time several solvers to the same certified tolerance.")
    )
    _add_export(command("export", "DATA --output FILE.dat-s", "Write a problem in SDPA's format."))
    _add_transform(
        command("transform", "RESULT DATA", "Map rows to where the metric is Euclidean.")
    )
    command("compile", "", "Compile the kernels now, for an image or a read-only install.")
    return top


def flag(option: str) -> str:
    """Return the flag of a Python argument."""
    return "--" + option.replace("_", "-")


def _add_solve(command: ArgumentParser) -> None:
    command.epilog = "The result holds every component. --n-components sets transform's default."
    _add_components(command)
    add = command.add_argument
    _add_solver(command)
    add("--output", metavar="FILE.npz", help="save the result, also after Ctrl-C")
    add("--trace", action="store_true", help="save every inner iteration too")
    _add_learning(command)
    _add_matches(command, "queries")


def _add_compare(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--solvers",
        type=lambda text: text if isinstance(text, Unchosen) else _several("solver", NAMED)(text),
        default=Unchosen("admm,ipm,clarabel,scs"),
        metavar="NAME,...",
        help=f"(default: %(default)s, or {','.join(SOLVERS_OF_SMOOTH_LOSSES)} for a smooth loss)",
    )
    add("--repeats", type=int, default=1, metavar="N", help="keep the fastest of N runs")
    _add_freezing(command)
    _add_learning(command)
    add("more_data", nargs="*", default=[], metavar="DATA", help="more sets, for a profile")


def _add_export(command: ArgumentParser) -> None:
    command.epilog = "The flags for solving apply to --freeze."
    command.add_argument("--output", required=True, metavar="FILE.dat-s", help="the file to write")
    _add_freezing(command)
    _add_task(command, single=True)


def _add_freezing(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--freeze", action="store_true", help="solve first, and keep the constraints that matter")
    add("--extra", type=float, metavar="X", help="and X times as many others (default: 1)")


def _add_evaluate(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--problems",
        type=_several("problem", PROBLEMS),
        metavar="NAME,...",
        help=f"of {', '.join(PROBLEMS)} (default: {_defaults(EVALUATED_FOR)})",
    )
    _add_solver(command)
    _add_components(command)
    add("--voters", type=int, default=5, metavar="K", help="the k of k-NN (default: %(default)s)")

    add = command.add_argument_group("the held-out rows").add_argument
    add("--test", metavar="DATA", help="(default: an .npz file's X_test, or else folds)")
    add("--test-labels", metavar="FILE", help="as --labels, for --test")
    add("--test-skip-lines", type=_line_ranges, metavar="LINES", help="as --skip-lines, for --test")
    add("--test-pairs", metavar="FILE", help="as --pairs, of --test or else of DATA")
    add("--test-triplets", metavar="FILE", help="as --triplets, of --test or else of DATA")
    add("--test-matches", metavar="FILE", help="as --matches, of --test or else of DATA")
    add("--test-query-ids", metavar="FILE", help="as --query-ids, for --test")
    add("--test-links-skip-lines", type=_line_ranges, metavar="LINES", help="of those three files")
    add("--folds", type=int, metavar="N", help=f"cross-validate (default: {DEFAULT_FOLDS})")
    add("--seed", type=int, default=0, metavar="N", help="shuffles the folds (default: 0)")
    _add_learning(command, single=False)
    _add_matches(command, "each in turn")
    command.set_defaults(time_limit=_EVALUATION_SECONDS)


def _add_transform(command: ArgumentParser) -> None:
    add = command.add_argument
    add("result", metavar="RESULT", help="a file that solve --output wrote")
    add("--output", metavar="FILE", help=".csv, .tsv, .npy or .parquet (default: print CSV)")
    _add_components(command)
    add("--as", dest="role", choices=("queries", "documents"), help="what DATA's rows are")
    add("--index", choices=("l2", "dot"), default="l2", help="the kind of index (default: l2)")
    _add_data(command)


def _add_learning(command: ArgumentParser, *, single: bool = True) -> None:
    """Add what commands share that learn from DATA, by a single problem or by several."""
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.add_argument("--plot", metavar="FILE", help="draw a .png, .pdf or .svg picture")
    _add_task(command, single=single)


def _add_task(command: ArgumentParser, *, single: bool) -> None:
    _add_data(command)
    _add_comparisons(command)
    _add_problem(command, single)
    _add_solving(command, single)


def _add_solver(command: ArgumentParser) -> None:
    command.add_argument(
        "--solver",
        type=_one("solver", NAMED),
        default="auto",
        metavar="NAME",
        help=f"{', '.join(NAMED)} (default: auto)",
    )


def _add_components(command: ArgumentParser) -> None:
    command.add_argument(
        "--n-components", type=int, metavar="N", help="keep the first N (default: all)"
    )


def _add_data(command: ArgumentParser) -> None:
    command.add_argument(
        "data",
        metavar="DATA",
        help=f"a CSV, TSV, LIBSVM, Parquet, .npy or .npz file, or one of {', '.join(BUNDLED)}",
    )
    add = command.add_argument_group("reading DATA").add_argument
    add(
        "--label",
        metavar="COLUMN",
        help="a name or number (default: label, class, target or the last)",
    )
    add("--labels", metavar="FILE", help="take the labels from a text, .npy or Parquet file")
    add("--drop", action="append", default=[], metavar="COLUMN,...", help="leave out columns")
    add("--drop-incomplete", action="store_true", help="leave out rows with a missing value")
    add("--skip-lines", type=_line_ranges, metavar="LINES", help="leave out lines, such as 1-3,27")
    add("--header", action=BooleanOptionalAction, help="whether the first row names the columns")
    add("--decimal", choices=("point", "comma"), help="the other mark may then group thousands")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")


def _add_comparisons(command: ArgumentParser) -> None:
    group = command.add_argument_group("pairs or triplets, in place of labels")
    add = group.add_mutually_exclusive_group().add_argument
    add("--pairs", metavar="FILE", help="lines of two points, and 1 if they are similar or else 0")
    add("--triplets", metavar="FILE", help="lines of a point, a near one and a far one")
    add = group.add_argument
    add("--id", metavar="COLUMN", help="DATA's column of the points' names in that file")
    add("--numbered-from", type=int, choices=(0, 1), help="(default: as that file shows)")
    add("--links-skip-lines", type=_line_ranges, metavar="LINES", help="of that file, or --matches")
    add("--links-header", action=BooleanOptionalAction, help="whether its line 0,1 is a header")


def _add_matches(command: ArgumentParser, sides: str) -> None:
    add = command.add_argument_group("retrieval, with the queries as DATA").add_argument
    add("--documents", metavar="FILE", help="the whole corpus, in any format of DATA")
    add("--matches", metavar="FILE", help="BEIR's TSV, TREC's qrels, or a query and a document")
    add("--side", choices=SIDES, help=f"the vectors to map (default: {sides})")
    add("--document-id", metavar="COLUMN", help="as --id, for --documents (default: --id)")
    add("--query-ids", metavar="FILE", help="the ids of DATA's rows: one a line, or .npy")
    add("--document-ids", metavar="FILE", help="as --query-ids, for --documents")


def _defaults(problems: Mapping[str, Sequence[str]], count: int | None = None) -> str:
    return "; ".join(f"{','.join(names[:count])} for {kind}" for kind, names in problems.items())


def _add_problem(command: ArgumentParser, single: bool) -> None:
    # None means "not given", which leaves each default to the builder.
    add = command.add_argument_group("the problem").add_argument
    if single:
        add(
            "--problem",
            choices=PROBLEMS,
            default=Unchosen(PROBLEMS[0]),
            help=f"(default: {_defaults(PROBLEMS_FOR, 1)})",
        )
    add("--standardize", action="store_true", help="z-score each feature first")
    add("--diagonal", action="store_true", help="learn one weight per feature")
    add("--slack", choices=("pair", "triplet", "point"), help="point: one for each point")

    add = command.add_argument_group("margin-ratio").add_argument
    add("--dispersion", choices=("diameter", "intra"), help="(default: diameter)")
    add("--c", type=float, help="the weight of the dispersion (default: half the rows)")
    add("--tail", type=float, help="average this share of the largest distances (default: 0)")

    add = command.add_argument_group("lmnn, lmml, soft-lmnn and sparse-lmnn").add_argument
    add("--n-neighbors", type=int, metavar="K", help="targets per point (3; soft, sparse: 10)")
    add("--loss-weight", type=float, metavar="W", help="the hinges' weight (default: 1); not soft")
    add("--random-state", type=int, metavar="N", help="seeds sparse-lmnn's targets (default: 0)")

    add = command.add_argument_group("the soft problems, sparse-lmnn and transfer").add_argument
    add(
        "--prior",
        metavar="FILE.npz",
        help="a saved result, also for itml; soft-lmnn takes identity or variance too "
        "(default: the identity; soft-lmnn chooses)",
    )
    add("--beta", type=float, help="the multiple of the prior (default: fitted to the data)")
    add("--lam", type=_number_or_auto, help="the penalty's weight; --matches takes auto")

    add = command.add_argument_group("transfer").add_argument
    add("--rule", choices=("default", "published"), help="how to set --lam and --margins")
    add("--margins", type=float, nargs=2, metavar=("SIMILAR", "DISSIMILAR"), help="squared")

    add = command.add_argument_group("itml").add_argument
    add("--gamma", type=float, help="the weight of the broken pairs (default: 1)")
    add("--bounds", type=float, nargs=2, metavar=("SIMILAR", "DISSIMILAR"), help="squared")


def _add_solving(command: ArgumentParser, single: bool) -> None:
    add = command.add_argument_group("solving").add_argument
    add("--tol", type=float, default=DEFAULT_TOLERANCE, help="relative gap (default: %(default)g)")
    add("--time-limit", type=float, metavar="SECONDS", help="for each solve (default: %(default)s)")
    add("--max-iter", type=int, metavar="N", help="inner iterations, over all rounds")
    if single:
        add("--warm-start", metavar="FILE.npz", help="start from a saved result, or saved maps")
    add("--n-jobs", type=int, default=-1, metavar="N", help="threads (default: -1, all)")
    add("--verbose", action=BooleanOptionalAction, help="show progress (default: on a terminal)")


def _one(kind: str, names: Collection[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (name := text.strip().lower().replace("_", "-")) not in names:
            raise ArgumentTypeError(f"unknown {kind} {text!r}: choose from {', '.join(names)}")
        return name

    return parse


def _several(kind: str, names: Collection[str]) -> Callable[[str], list[str]]:
    return lambda text: list(dict.fromkeys(map(_one(kind, names), text.split(","))))


def _number_or_auto(text: str) -> float | str:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is neither a number nor auto") from None


def _line_ranges(text: str) -> list[range]:
    ranges = []
    for part in text.split(","):
        ends = re.fullmatch(r"([1-9]\d*)(?:-(\d+))?", part.strip())
        if not ends or not (lines := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            raise ArgumentTypeError(f"{text!r} is not a list of lines from 1, such as 1-3,27")
        ranges.append(lines)
    return ranges
