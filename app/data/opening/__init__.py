"""From what the user names to a domain with its features."""
