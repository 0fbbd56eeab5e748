"""What each training step sees."""
