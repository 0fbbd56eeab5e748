"""The two evaluations and their reports."""
