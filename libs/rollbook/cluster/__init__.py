"""Watching and steering a Helm release from outside its cluster."""
