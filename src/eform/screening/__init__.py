"""From candidate crystals to a ranked table."""
