"""Feature stores: their format, and filling them."""
