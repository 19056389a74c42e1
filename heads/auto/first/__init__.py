"""Version 1 of the default head. Its stored runs need it, and semantic recovery works in its space."""
