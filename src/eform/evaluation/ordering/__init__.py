"""Does a potential rank the polymorphs of each element as DFT does?"""
