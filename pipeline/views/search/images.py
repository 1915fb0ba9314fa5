"""Where the images lie in `annotations`. Their bytes stay in the log."""

from pipeline.log.sqlite import Database

IMAGES_OF_A_HIT = 4

SCHEMA = (
    # Each is also a row of `annotations`, at the same offset.
    "CREATE TABLE images (offset INTEGER PRIMARY KEY, id TEXT, track TEXT, middle_ns INTEGER)",
    "CREATE INDEX images_by_id ON images (id)",
    "CREATE INDEX images_by_time ON images (track, middle_ns)",
)


def images_of(
    database: Database, track: str, from_ns: int, to_ns: int, caption: str | None
) -> tuple[str, ...]:
    """The ids of a caption's own images. For a phase, which has none, of those taken during it."""
    rows = database.query(
        "SELECT images.id FROM images JOIN annotations USING (offset) JOIN texts "
        "ON texts.id = wording WHERE images.track = ?1 AND middle_ns BETWEEN ?2 AND ?3 "
        "AND (?4 IS NULL OR (from_ns, to_ns, text) = (?2, ?3, ?4)) "
        f"ORDER BY middle_ns, offset LIMIT {IMAGES_OF_A_HIT}",
        (track, from_ns, to_ns, caption),
    )
    return tuple(dict.fromkeys(id_ for (id_,) in rows))


def places_of(database: Database, id_: str) -> list[tuple[str, int]]:
    """The track and offset of each record with this id."""
    return database.query("SELECT track, offset FROM images WHERE id = ?", (id_,))


def image_periods(database: Database) -> list[tuple[int, str, int, int]]:
    """Each image's offset, track and period, in log order."""
    return database.query(
        "SELECT offset, images.track, from_ns, to_ns FROM images JOIN annotations USING (offset) "
        "ORDER BY offset"
    )
