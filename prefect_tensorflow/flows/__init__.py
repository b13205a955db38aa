"""The flows, which only wire tasks together, and what a run leaves behind."""
