"""The networks in PyTorch, and their graphs. eform's own is the engine's reference."""
