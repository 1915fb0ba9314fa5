"""Windows, the segment format, receipts and verification. No I/O."""
