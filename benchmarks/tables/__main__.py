"""Reproduce the published tables. The exit code is 1 if any falls short of its criterion."""

import sys

from benchmarks.common import data_parser
from benchmarks.tables import nonconvex

TABLES = {"nonconvex": nonconvex.run}


def main() -> int:
    parser = data_parser(__doc__)
    parser.add_argument("--only", choices=TABLES, help="run one group of tables")
    arguments = parser.parse_args()
    names = [arguments.only] if arguments.only else list(TABLES)
    outcomes = [TABLES[name](arguments.data) for name in names]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
