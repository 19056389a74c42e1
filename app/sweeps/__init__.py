"""Sweeps: many runs from one plan, and their tables."""
