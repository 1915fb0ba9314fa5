"""The command-line shell."""

import gc

# Imports, bridges and readers make thousands of small objects, and little garbage in cycles. At
# Python's own threshold, the collector would spend a tenth of a query's time walking them.
gc.set_threshold(50_000)
