"""The loop that every native solve runs, with its limits, its best interval and its log."""
