"""A package, so that pytest stops the services when these tests end."""
