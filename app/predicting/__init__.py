"""Predicting for new images: a whole domain, or a few at a time."""
