"""The log of what was scored: the `layout` of its entries, its `files` under the root, and a server's `writer`."""
