"""A first-order method on a factor of M, for many features or many constraints."""
