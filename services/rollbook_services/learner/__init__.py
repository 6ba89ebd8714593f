"""The learner turns sealed batches into policy versions. It knows no recipe."""
