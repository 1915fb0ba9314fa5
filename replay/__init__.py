"""Captures into a store."""
