"""A whole screen: its shards, its stored progress and its table."""
