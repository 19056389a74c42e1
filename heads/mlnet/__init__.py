"""MLNet (Lu et al., arXiv 2312.07871) and the two baselines that it builds on. Equation numbers are the paper's."""
