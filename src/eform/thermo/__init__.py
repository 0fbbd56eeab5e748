"""Convex hulls, and the known phases that they are built from."""
