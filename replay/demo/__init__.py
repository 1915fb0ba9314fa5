"""The steps of `trackseal demo`."""
