"""What is particular to eform's own network: its starting weights and its priors."""
