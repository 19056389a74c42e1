"""Neighbours and clusters: search, the memory bank, Jaccard weights and K-means."""
