"""Settings, keys and the objects that users hold."""
