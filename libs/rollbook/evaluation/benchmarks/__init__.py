"""Each benchmark: the layouts of its data, its prompt and its scoring rule."""
