"""Fitting a model's error bars."""
