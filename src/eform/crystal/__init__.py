"""Crystals, their files, their neighbours and their graphs."""
