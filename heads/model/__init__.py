"""What every fitted method gets on top: checked labels, audits, groups, names and attributes."""
