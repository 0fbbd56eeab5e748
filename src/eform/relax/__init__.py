"""Relaxing atoms and cells."""
