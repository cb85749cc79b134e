"""The published accuracy tables, reproduced. Each module has `run(data) -> bool`."""
