"""Features from related tables, as they were known at each row's time, and rows and labels from events."""
