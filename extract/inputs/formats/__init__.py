"""The formats of label files. Each has a way to recognise it, and a function to its rows."""
