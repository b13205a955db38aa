"""From records to a candidate model, with exact resume."""
