"""Matbench scores, report and submission."""
