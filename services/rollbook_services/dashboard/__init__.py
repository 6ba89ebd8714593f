"""A read-only web page about runs, built from their logs alone."""
