"""What can be done with a recorded run: replay, explain, rescore, fork and export it."""
