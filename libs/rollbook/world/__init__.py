"""A small invented world, whose facts no model can know without searching. All of it is generated."""
