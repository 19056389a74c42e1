"""The labels that a person gave: reading them, finding their images, and the table that keeps them."""
