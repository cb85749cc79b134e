"""Where pickles from the first release look for listed constraints."""

from .rows.listed import Listed as Listed
