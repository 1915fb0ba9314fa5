"""One small log interface, with SQLite and Kafka behind it."""
