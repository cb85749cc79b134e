"""A text file's lines."""

import codecs
import gzip
import zlib

from .source import Source
from .table import BYTE_ORDER_MARK


def read_lines(source: Source) -> list[str]:
    """Return the file's lines. Skipped ones are blanked, so that the others keep their numbers."""
    opener, encoding = gzip.open if source.path.lower().endswith(".gz") else open, source.encoding
    try:
        with opener(source.path, "rt", encoding=encoding or "utf-8") as file:
            text = file.read()
    except UnicodeError:
        raise ValueError(
            f"this is not {encoding or 'UTF-8'} text, and is not named .npy, .npz or .parquet. "
            "Save it as CSV in UTF-8, or name its encoding, as in --encoding cp1252 or "
            "--encoding utf-16."
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ValueError(f"this is not a whole gzip file ({error}).") from None
    if encoding and text.startswith(codecs.BOM_UTF8.decode("latin-1")):
        raise ValueError("this starts with UTF-8's byte-order mark. Leave out --encoding.")
    # Files that were joined have a mark each.
    lines = text.replace(BYTE_ORDER_MARK, "").split("\n")
    for number, line in enumerate(lines, 1):
        if any(number in span for span in source.skip_lines or ()):
            lines[number - 1] = ""
        elif "\0" in line:  # pandas would cut the cell short there, and say nothing.
            remedy = source.remedy(skip_lines=number)
            raise ValueError(f"line {number} has a NUL character. {remedy}")
    return lines
