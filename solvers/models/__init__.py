"""The two models that the driver runs, and the small problems that they give to inner solvers."""
