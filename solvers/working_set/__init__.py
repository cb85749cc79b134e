"""The loop that solves a problem through a sequence of small ones."""
