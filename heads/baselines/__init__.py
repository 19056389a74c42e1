"""The field's usual baselines, each written from its paper. docs/baselines.md lists the departures."""
