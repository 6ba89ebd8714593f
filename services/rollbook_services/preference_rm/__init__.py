"""Gives the probability that one response is preferred to another."""
