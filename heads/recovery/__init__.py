"""Semantic recovery (Jing, Liu and Ding, ICCV 2021). Equation numbers are those of their early draft."""
