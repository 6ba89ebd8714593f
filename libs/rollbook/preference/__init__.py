"""The pairwise preference model: its training, its folder and its scores."""
