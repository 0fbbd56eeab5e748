"""The C++ engine, through ctypes and NumPy."""
