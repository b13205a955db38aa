"""From source files to TFRecords and statistics, in one Beam pass over Arrow batches."""
