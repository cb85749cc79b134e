"""What the data cannot resolve: its own rounding, and values that float64 arithmetic erases."""
