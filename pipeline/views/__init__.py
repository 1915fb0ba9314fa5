"""SQLite projections of the topics. Every SQL statement on a view is in this package."""
