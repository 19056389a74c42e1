"""From what the user names as a domain to its images and their features."""
