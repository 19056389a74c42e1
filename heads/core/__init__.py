"""What every method is written against: a `Head` is fitted to a `Task` of `Features`, and gives `Scores`."""
