"""The machine that the work runs on: its devices, its files, its terminal and Slurm."""
