"""The machine that the work runs on: its devices, its terminal and Slurm."""
