"""Files through fsspec, and the protocol by which steps store and find their results."""
