"""What every method is written against."""
