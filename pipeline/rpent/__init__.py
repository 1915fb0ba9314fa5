"""RPent's memory folders and its hub, kept in step with the log."""
