"""Where pickles from the first release look for a comparison."""

from .reports.comparison import Comparison as Comparison
