"""From what the user names to a task: listed domains, open domains, selected images, and their pair."""
