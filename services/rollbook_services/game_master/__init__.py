"""The game-master conducts a run of any recipe."""
