"""`pair_style eform`: its plugin, and the files that a simulation needs."""
