"""One reader for each way in which a data set is laid out on disk."""
