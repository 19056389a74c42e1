"""Fitting one run into its folder, whether it is a first run or an update, cached or end to end."""
