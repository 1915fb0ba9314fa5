"""The constants of docs/column-coding.md, which its reader and its writer share."""

# The first byte of an integer column. A block's also holds two flags and its class code.
RAW, CONSTANT, LISTED = 0x00, 0x01, 0x02
BLOCK, DELTAS, SIGNED, CLASS_CODE = 0x20, 0x10, 0x08, 0x07
# The first byte of a float column. A decimal one's also holds a flag and its number of digits.
BITS, ALL_NAN = 0x00, 0x01
DECIMAL, EXCEPTIONS, DIGITS = 0x40, 0x20, 0x1F

UNARY = 7
"""Class codes 0 to 6 are fixed widths in bits; this one is unary."""
LONGEST = 64
NAN_BITS = 0x7FF8 << 48
SCALES = tuple(float(10**digits) for digits in range(19))
