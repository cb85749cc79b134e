import gc


def pytest_collection_finish():
    """Keep the collector from walking the imported libraries and the test items again and again."""
    gc.freeze()
