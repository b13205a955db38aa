"""Joins stored tables to the rows of files, bucket by bucket, and stores the features."""
