"""Absolute Zero Reasoner (arXiv 2505.03335): one model proposes coding tasks and solves them."""
