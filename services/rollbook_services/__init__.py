"""One package for each service, and the command line that starts them."""
