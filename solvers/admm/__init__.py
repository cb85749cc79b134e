"""The alternating direction method of multipliers, on a small problem."""
