"""Which cells to disturb and how, and who labels them: springs, or any ASE calculator."""
