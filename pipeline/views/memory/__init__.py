"""The view of the inbox topics and of `memory`."""
