"""A file to read, and the options for reading it."""

from argparse import Namespace
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ..arguments import flag

TEXT_OPTIONS = ("header", "skip_lines", "encoding", "decimal")
_OPTIONS = ("label", "labels", "drop", "drop_incomplete", *TEXT_OPTIONS)
PARQUET_SUFFIXES = (".parquet", ".pq")


@dataclass(frozen=True)
class Source:
    """A file, with the values of the flags under "reading DATA", and that of --id.

    Attributes
    ----------
    flags : mapping
        The flag that sets each option for this file. Messages advise only these.
    shared : collection of str
        The options that describe another file too, and so need not apply to this one.
    part : str
        The ending of an .npz file's array names.
    """

    path: str
    label: str | None = None
    labels: str | None = None
    id: str | None = None
    drop: Sequence[str] = ()
    drop_incomplete: bool = False
    header: bool | None = None
    skip_lines: Sequence[range] | None = None
    encoding: str | None = None
    decimal: str | None = None
    flags: Mapping[str, str] = field(default_factory=dict)
    shared: Collection[str] = ()
    part: str = ""

    @classmethod
    def of(cls, args: Namespace, path: str | None = None) -> Self:
        """Return DATA, or another file to which the same flags apply."""
        is_linked = any(getattr(args, kind, None) for kind in ("pairs", "triplets", "matches"))
        options = (*_OPTIONS, "id") if is_linked else _OPTIONS
        return cls(
            path or args.data,
            **{option: getattr(args, option) for option in options},
            flags={option: flag(option) for option in options},
            shared=("decimal", "encoding") if is_linked else (),
        )

    @classmethod
    def held_out(cls, args: Namespace) -> Self:
        """Return the file of --test, or else the X_test and y_test of DATA."""
        data = cls.of(args, args.test)
        return replace(
            data,
            labels=args.test_labels,
            skip_lines=args.test_skip_lines,
            flags={**data.flags, "labels": "--test-labels", "skip_lines": "--test-skip-lines"},
            shared=TEXT_OPTIONS,
            part="" if args.test else "_test",
        )

    @property
    def format(self) -> str:
        """The format that the name shows: "npy", "npz", "parquet", "table" or else "text"."""
        path = Path(self.path.lower())
        if path.suffix in PARQUET_SUFFIXES or Path(self.path).is_dir():
            return "parquet"
        if path.suffix in (".npy", ".npz"):
            return path.suffix[1:]
        return "table" if path.name.removesuffix(".gz").endswith((".csv", ".tsv")) else "text"

    def remedy(self, **values: object) -> str:
        """Return a sentence on how to correct a fault or, by these options, to leave it out."""
        ways = [f"{self.flags[name]} {values[name]}" for name in values if name in self.flags]
        return f"Correct it, or leave it out with {' or '.join(ways)}." if ways else "Correct it."

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None
