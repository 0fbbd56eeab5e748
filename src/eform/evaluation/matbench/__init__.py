"""Matbench: the scores of a run's folds, and the submission."""
