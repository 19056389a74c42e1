"""The files of a finished run: writing each, and reading it back."""
