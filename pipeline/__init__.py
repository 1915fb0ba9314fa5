"""Trackseal: the memory of a robot fleet."""
