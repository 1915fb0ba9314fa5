"""Signing keys, whose signatures count, and access tokens."""
