"""Whole files, and the names and the record of a run's folder."""
