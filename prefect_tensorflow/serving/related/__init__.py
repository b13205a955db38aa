"""The related tables of a published model: where they are, how rows are joined to them, and what that found."""
