"""The structured interior-point method, on a small problem."""
