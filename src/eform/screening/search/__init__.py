"""From a formula, a chemical system or a disordered crystal to candidates."""
