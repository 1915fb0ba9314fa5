"""SQLite projections of the topics, and the queries on them."""
