"""Language models as judges: local or behind an endpoint, on rubrics and on answers."""
