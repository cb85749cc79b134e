"""One file for each published problem."""
