"""Features, rows and labels from related tables.

`tables` reads and stores them, and `history` computes features from one in memory. `choice` decides on the features,
`joins` brings them to the rows, and `cutoffs` makes rows from events. `step` puts these together for `preprocess`.
"""
