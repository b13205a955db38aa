"""Related tables, from their files or queries to typed and keyed Arrow tables, in memory or stored by buckets."""
