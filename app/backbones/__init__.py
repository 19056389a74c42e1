"""From the options to a backbone on this machine, and the text that it has read."""
