"""One fold's run, from its data to its folder."""
