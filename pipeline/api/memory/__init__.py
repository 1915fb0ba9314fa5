"""Exploration memory, as planners, runners and operators hold it."""
