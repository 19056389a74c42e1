"""`unida label`: a page on localhost that learns each answer at once."""
