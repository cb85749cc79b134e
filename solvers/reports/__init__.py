"""What is made of problems and results for others to read: comparisons, models and plots."""
