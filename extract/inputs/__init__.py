"""Listing a domain's images from a folder, a list or a labelling tool's export, and importing features."""
