"""The published problems, one family to a file."""
