"""The view of `segments`, with the provisional rows after them."""
