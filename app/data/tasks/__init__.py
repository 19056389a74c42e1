"""From two open domains to the task that a method sees."""
