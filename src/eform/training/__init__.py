"""Training with Lightning, and the run folder."""
