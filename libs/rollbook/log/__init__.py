"""The write-once event log. Import the store that you need: each brings its own dependencies."""
