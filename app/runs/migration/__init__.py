"""What earlier releases stored, turned into today's as it is read. Nothing else in `app` or `heads` knows of them."""
