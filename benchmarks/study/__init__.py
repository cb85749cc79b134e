"""Six solvers on the same frozen instances: the study in docs/solvers.md."""
