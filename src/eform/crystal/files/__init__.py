"""Structure files, as people really save them."""
