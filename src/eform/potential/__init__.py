"""A trained model: its file, its predictions and their uncertainty, and the ASE calculator."""
