"""The linear algebra and the proxes that the inner solvers share."""
