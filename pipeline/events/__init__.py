"""What travels on the log: models, records, signed envelopes, limits and errors."""
