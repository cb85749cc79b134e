"""Reproduce the published tables. The exit code is 1 if any falls short of its criterion."""

import sys

from benchmarks.common import data_parser
from benchmarks.tables import margin_ratio, nonconvex, transfer_office, transfer_uci

TABLES = {
    "margin-ratio": lambda given: margin_ratio.run(given.data, given.admm_iterations),
    "transfer-uci": lambda given: transfer_uci.run(given.data),
    "transfer-office": lambda given: transfer_office.run(given.data),
    "nonconvex": lambda given: nonconvex.run(given.data),
}


def main() -> int:
    parser = data_parser(__doc__)
    parser.add_argument("--only", choices=TABLES, help="run one group of tables")
    parser.add_argument(
        "--admm-iterations",
        type=int,
        default=margin_ratio.ADMM_ITERATIONS,
        help="iterations of the published ADMM in Dong's Table 2.1 (default: %(default)s)",
    )
    arguments = parser.parse_args()
    names = [arguments.only] if arguments.only else list(TABLES)
    outcomes = [TABLES[name](arguments) for name in names]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
