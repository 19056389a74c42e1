"""Filling a store with the features that it lacks of a domain's images."""
