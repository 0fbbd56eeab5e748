"""The Nequix network (Koker and Smidt; atomicarchitects/nequix, MIT), fast on one CPU thread."""

from labels.teacher.calculator import FastNequix

__all__ = ["FastNequix"]
