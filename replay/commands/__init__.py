"""The commands that join the CLI through the trackseal.commands entry point."""
