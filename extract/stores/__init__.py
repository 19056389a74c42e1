"""Feature stores: their format, what made their features, and replacing one safely."""
