"""Rewriting a frozen network so that it runs faster on a CPU."""
