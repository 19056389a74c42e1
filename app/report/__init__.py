"""Self-contained HTML reports of runs and sweeps, and Grad-CAM pictures."""
