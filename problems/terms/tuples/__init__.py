"""The smooth losses on listed pairs, triplets and quadruplets."""
