"""The tables of the track view. A change needs only a new VERSION: the view is then rebuilt."""

VERSION = 1

PLACES = """CREATE VIRTUAL TABLE places USING rtree(
    id, t0, t1, x0, x1, y0, y1, +track, +frame, +from_ns, +to_ns)"""

SCHEMA = (
    # `cursor` is the offset in `segments` after the checkpoint.
    """CREATE TABLE checkpoints (
        partition INTEGER, start INTEGER, end INTEGER, id BLOB, cursor INTEGER, barrier_ns INTEGER,
        envelope BLOB, PRIMARY KEY (partition, start))""",
    # `epoch` is the start of the checkpoint that lists the segment.
    """CREATE TABLE segments (
        id BLOB PRIMARY KEY, partition INTEGER, epoch INTEGER, first_offset INTEGER,
        last_offset INTEGER, track TEXT, capture BLOB, rows INTEGER, anchors INTEGER,
        from_ns INTEGER, to_ns INTEGER, dense_bytes INTEGER, bytes INTEGER,
        incompressible INTEGER) WITHOUT ROWID""",
    "CREATE INDEX segments_by_track ON segments (track, first_offset)",
    "CREATE INDEX segments_by_capture ON segments (capture)",
    "CREATE TABLE envelopes (id BLOB UNIQUE, envelope BLOB)",
    # A segment's period in one frame; its `lost` markers are in the frame ''. Spans of one level
    # are about equally long, so those that cover a time start within a known distance of it.
    """CREATE TABLE spans (
        track TEXT, frame TEXT, level INTEGER, first_ns INTEGER, last_offset INTEGER,
        last_ns INTEGER, id BLOB, observations INTEGER, anchors INTEGER,
        PRIMARY KEY (track, frame, level, first_ns, last_offset)) WITHOUT ROWID""",
    "CREATE INDEX spans_by_first ON spans (track, frame, first_ns)",
    "CREATE INDEX spans_by_last ON spans (track, frame, last_ns)",
    "CREATE TABLE levels (level INTEGER PRIMARY KEY, width_ns INTEGER)",
    "INSERT INTO levels VALUES " + ", ".join(f"({n}, {min(16**n, 2**63) - 1})" for n in range(17)),
    "CREATE TABLE frames (track TEXT, frame TEXT, PRIMARY KEY (track, frame)) WITHOUT ROWID",
    "CREATE TABLE missing (id BLOB PRIMARY KEY, partition INTEGER, reason TEXT) WITHOUT ROWID",
    "CREATE TABLE erased (id BLOB PRIMARY KEY, partition INTEGER) WITHOUT ROWID",
    # The indexes below are built when first asked for. `dirty` says which periods they lack.
    "CREATE TABLE dirty (stage TEXT, track TEXT, from_ns INTEGER, to_ns INTEGER)",
    "CREATE INDEX dirty_by_track ON dirty (stage, track, from_ns)",
    PLACES,
    "CREATE TABLE place_keys (id INTEGER PRIMARY KEY, track TEXT, from_ns INTEGER)",
    "CREATE INDEX place_keys_by_track ON place_keys (track, from_ns)",
    # The next offset of `annotations`.
    "CREATE TABLE cursor AS SELECT 0 AS offset",
    """CREATE TABLE zones (
        name TEXT, frame TEXT, polygons TEXT, PRIMARY KEY (name, frame))""",
    "CREATE TABLE labels (track TEXT PRIMARY KEY, label TEXT, offset INTEGER)",
    # A caption is one wording for one track, however many periods it describes. Its `gist` is
    # what gets embedded, and leaves out the track's name so that tracks share their vectors.
    # Its `kind` holds the words for a kind of phase.
    """CREATE TABLE captions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, track TEXT, kind TEXT, text TEXT, gist TEXT,
        UNIQUE (track, kind, text, gist))""",
    """CREATE VIRTUAL TABLE words USING fts5(
        track, kind, text, content='captions', content_rowid='id',
        tokenize='porter unicode61 remove_diacritics 2')""",
    """CREATE TRIGGER caption_added AFTER INSERT ON captions BEGIN
        INSERT INTO words (rowid, track, kind, text)
        VALUES (new.id, new.track, new.kind, new.text); END""",
    """CREATE TRIGGER caption_removed AFTER DELETE ON captions BEGIN
        INSERT INTO words (words, rowid, track, kind, text)
        VALUES ('delete', old.id, old.track, old.kind, old.text); END""",
    "CREATE TABLE vectors (gist TEXT, model TEXT, vector BLOB, PRIMARY KEY (gist, model))",
    # Phases and annotations. Only an annotation has an `offset`, and perhaps an `embedding`.
    """CREATE TABLE periods (
        track TEXT, frame TEXT, from_ns INTEGER, to_ns INTEGER, kind TEXT, zones TEXT,
        caption INTEGER, offset INTEGER, embedding BLOB)""",
    "CREATE INDEX periods_by_track ON periods (track, from_ns)",
    "CREATE INDEX periods_by_caption ON periods (caption, from_ns)",
    "CREATE INDEX annotations_by_track ON periods (track) WHERE offset IS NOT NULL",
    "CREATE INDEX periods_by_offset ON periods (offset) WHERE offset IS NOT NULL",
)
