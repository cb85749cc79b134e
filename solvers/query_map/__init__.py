"""The solver of a linear map on the queries, which has no cone."""
