"""Tracks for other tools: files, DataFrames, plots and bundles. Lines break at every gap."""
