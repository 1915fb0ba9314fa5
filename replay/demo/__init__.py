"""`trackseal demo`, and the seeded scenarios that it shares with the gate."""
