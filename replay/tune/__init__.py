"""The search for a capture's policy. docs/tuning.md explains it."""
