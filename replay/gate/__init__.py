"""The promotion gate: four methods on the same input, and six checks. docs/gate.md explains it."""
