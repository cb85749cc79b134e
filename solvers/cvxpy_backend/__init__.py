"""General conic solvers, through cvxpy. Importing any module here imports cvxpy."""
