"""Labelled data sets, folds, the graph cache and batches."""
