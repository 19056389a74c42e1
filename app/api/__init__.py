"""The Python API: what `unida` exports, and what the commands call."""
