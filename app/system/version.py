"""The release's number, apart from the package's top so that any layer can read it."""

__version__ = "0.1.0"
