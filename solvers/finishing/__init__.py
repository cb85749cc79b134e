"""From a solver's iterate to exact zeros, and from its multipliers to a proof of infeasibility."""
