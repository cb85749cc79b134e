"""From a solver's iterate to the matrix that users get: exact zeros, and constraints that hold."""
