"""The field's usual baselines, each written from its paper. Each module lists its departures from the authors' code.

The defaults were chosen on three of Office-31's six tasks, and LEAD has GLC's.
"""
