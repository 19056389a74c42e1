"""Fitting one run into its folder, on cached features or end to end."""
