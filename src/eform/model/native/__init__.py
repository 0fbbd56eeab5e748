"""The C++ engine, its build cache, and the choice between it and PyTorch."""
