"""What the log of scored rows shows: drift, unknown values and, with labels, the metrics of what was served."""
