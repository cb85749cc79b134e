"""L-BFGS on a factor of M, with the method of multipliers for whatever is not smooth.

With multipliers the factor is thin and gains or loses columns. With only smooth losses it is
square, and each round moves it by a triangular matrix.
"""
