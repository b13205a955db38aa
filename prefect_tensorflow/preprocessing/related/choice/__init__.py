"""Decides which features each related table gives, on a sample of the training rows."""
