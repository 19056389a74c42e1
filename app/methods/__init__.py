"""Finding a method by its name, giving it its settings, and checking one's own."""
