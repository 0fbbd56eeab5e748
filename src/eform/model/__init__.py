"""The network, its derivatives and its file."""
