"""The labels that a person gave: reading them, finding their images, and the table that keeps them.

A checked file goes through `files` and `reading`, which turn its rows into answers, then through `finding` (which
image is meant?) and `spelling` (which class?). `rounds` does those two, and adds the result to the `table`.
"""
