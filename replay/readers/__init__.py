"""A reader for each capture format. `interface` says what a reader is; `formats` lists them."""
