"""From two domains to the task that a method sees."""
