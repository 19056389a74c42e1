"""What lies on disk: whole files, and the format of a run folder."""
