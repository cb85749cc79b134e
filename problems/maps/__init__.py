"""Affine maps from M to a list of residuals, which solvers hold whole and never scan."""
