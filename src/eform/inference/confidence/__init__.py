"""How far to trust a prediction: error bars, what a model has seen, and its limits."""
