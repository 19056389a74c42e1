"""Showing a run: its summary, report and figures."""
