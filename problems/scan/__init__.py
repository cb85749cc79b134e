"""The passes over all pairs of points: the only code whose time grows as n squared."""
