"""Coordinates in which a problem is well scaled and its certificate can hold."""
