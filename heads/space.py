"""The first manual told methods to import this from here, so it stays."""

from .core.linear import class_means

__all__ = ["class_means"]
