"""The objective, the lower bound and the gap. Nothing else decides that a result is `optimal`."""
