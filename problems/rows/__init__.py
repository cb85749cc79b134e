"""Constraint sets: the pairs or triplets that a loss runs over, numbered from 0."""

# ruff: noqa: F401
from .distance_set import DistanceSet
from .explicit import ExplicitSet, Pairs, Triplets, as_similar
from .implicit import AllPairs, ClassOrder, ImplicitSet, Impostors, Relation
