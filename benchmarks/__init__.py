"""One command per published figure: `python -m benchmarks.NAME DATA_FOLDER`."""
