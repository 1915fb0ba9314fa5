"""What keeps a store in order: flush, prune, forget, key rotation and status."""
