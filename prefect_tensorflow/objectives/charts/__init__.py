"""The charts of each objective, and what all charts share. Only `records` can be imported without matplotlib."""
