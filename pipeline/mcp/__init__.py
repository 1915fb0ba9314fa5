"""The Model Context Protocol, for planners: a thin shell on `Session`."""
