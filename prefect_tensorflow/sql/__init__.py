"""SQL expressions, which DuckDB computes on tables and TensorFlow computes inside the exported model.

`syntax` parses a text into a tree, and `binding` gives the tree its types by the signatures in `subset`. Both `engine`
and `graph` compute that typed tree, and share the formulas in `functions`. `aggregation` divides an expression
on many rows into such expressions and the aggregates between them.
"""
