"""Array maths. Nothing here knows about logs, tracks or signatures."""
