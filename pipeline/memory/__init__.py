"""Exploration notes: their rules, and RPent's folder."""
