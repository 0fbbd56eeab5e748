"""The known phases that candidates compete with, however they are held."""
