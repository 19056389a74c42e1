"""Telling a group of unknowns from the hard images of a known class."""

from .model import Predictions


def hard_images_of(predictions: Predictions) -> dict[int, int]:
    return {}
