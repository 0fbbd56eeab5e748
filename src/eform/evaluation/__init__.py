"""Scoring models: Matbench, polymorph ordering and forces."""
