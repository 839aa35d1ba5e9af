"""From what a user names to records of text or ids."""
