"""Using a trained model: prediction, relaxation and stability."""
