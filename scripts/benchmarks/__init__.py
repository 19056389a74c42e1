"""The stages of scripts/benchmark.py. Each has unida's way and a baseline, which are timed in fresh processes."""
