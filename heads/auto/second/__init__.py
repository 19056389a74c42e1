"""Version 2 of the default head. Its stored runs need it, and rule=evidence asks for it."""
