"""Charts, thumbnails and self-contained pages. They know neither runs nor sweeps."""
