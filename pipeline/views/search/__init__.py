"""Zones, labels, captions and phases, which share the track view's file."""
