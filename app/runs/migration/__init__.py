"""What earlier releases stored of a run, turned into today's form as it is read."""
