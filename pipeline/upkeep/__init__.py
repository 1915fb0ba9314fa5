"""What keeps a store in order: flush, pack, prune, forget, repair, key rotation and status."""
