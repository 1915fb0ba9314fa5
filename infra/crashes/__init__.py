"""The crash suite: workers and a broker fail under load, and then the log is audited."""
