"""Asking a person about a run's images."""
