"""Text that mutations splice in, since chance alone would seldom spell it."""

WORDS = [
    *b"nan NaN inf -Infinity 1e999 1e308 -1e308 1e-320 -0 null true [] {} [[ 1,5 1.000,5".split(),
    *b"9223372036854775807 -9223372036854775808 99999999999999999999 4611686018427387904".split(),
    *b"0000-00-00 9999-12-31T23:59:60Z 0001-01-01T00:00+23:59 2024-10-27T02:30 31/02/24".split(),
    *b"lat lon t_ns sec nanosec frame lost covariance confidence qw yaw [mm] [ft] sep=;".split(),
    *(b"!!float ", b"!!int ", b"!!map ", b"! ", b"&a ", b"*a", b"<<: ", b"? ", b"=: ", b"---\n"),
    *(b"\0", b"\xff" * 9, b"\n", b"\r", b"\t", b'"', b",", b";", b"-", b"\\ud800", b"\\u0000"),
    *("\ufeff\u0661\u00b2\u2212\u2028"[at].encode() for at in range(5)),
    *(bytes.fromhex(bits) for bits in ("000000000000f87f", "ffffffffffffef7f", "ffffffffffffff3f")),
]
