"""eform inside other programs."""
