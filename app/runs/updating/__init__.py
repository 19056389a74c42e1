"""Making a run from an earlier one, with new images, answers or classes."""
