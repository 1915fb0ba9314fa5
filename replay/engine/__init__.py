"""From a reader's rows to the log: sorting, identifying, pacing and writing a capture."""
