"""Our own optimisers, which take one step for each call of the network."""
