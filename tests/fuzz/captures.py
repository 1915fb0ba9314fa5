"""Fuzz targets for the capture readers: a file's whole way from detection to screened rows."""

import gzip
import io
import json
import tempfile
from functools import cache
from pathlib import Path

import msgpack
import pyarrow.csv
import pyarrow.parquet

from pipeline.events.rejects import screen
from pipeline.ingest.decoder import decode_body
from replay.engine.capture import read_capture
from replay.readers.interface import ReadOptions
from tests.support.bags import Bag

# An input's first byte picks its flags.
OPTIONS = (
    ReadOptions(),
    ReadOptions(track="r1", timezone="Europe/Berlin", metres_per_pixel=0.01, rate_hz=10),
    ReadOptions(frame="odom", unit="mm", date_order="dmy", decimal=","),
    ReadOptions(columns={"t": "time", "x": "x"}, time_unit="ms", encoding="utf-8"),
)
_BODY_FORMS = ("json", "jsonl", "msgpack")
_VDA = {
    "headerId": 1,
    "timestamp": "2025-01-01T10:00:00.25Z",
    "manufacturer": "acme",
    "serialNumber": "r1",
    "agvPosition": {"x": 2.5, "y": 1, "theta": 0.1, "mapId": "L1", "positionInitialized": True}
    | {"localizationScore": 0.5, "deviationRange": 0.1},
}
_PERSONS = [
    {"id": 0, "confidence": 0.9, "position": [1.2, 0, 2.5]},
    {"id": 1, "bbox": {"x": 1, "y": 2, "width": 3, "height": 4}},
    {"id": 2, "keypoints": [{"x": 1, "y": 2}]},
]
_SENSING = {"type": "sensing_update", "timestamp": 1.7e9, "tick": 5, "persons": _PERSONS}
_POINT = '<trkpt lat="52.5" lon="13.4"><ele>3</ele><time>2024-05-01T10:00:0{}</time></trkpt>\n'
_CSV = "time,track,x,y,z\n1700000000.5,a,1,2,3\n1700000001.5,a,1.5,2,3\n1700000002.5,b,2,2,3\n"

TEXTS = {
    "csv": [
        _CSV,
        _CSV.encode("utf-16"),
        gzip.compress(_CSV.encode(), mtime=0),
        'Run 7\r\n\r\nTime;X [mm];Y [mm];Confidence\r\n13.02.2024 10:00:00,5;1,5;"2";0,9\r\n'
        "13.02.2024 10:00:01,5;2,5;2;0,8\r\n",
        "id\tlat\tlon\ttimestamp\n1\t52.5\t13.4\t2024-05-01T10:00:00+02:00\n"
        "2\t52.6\t13.4\t2024-05-01T10:00:09Z\n",
        "%time,field.header.stamp,field.header.frame_id,field.pose.position.x,"
        "field.pose.position.y\n1700000000000000000,1700000000000000001,map,1,2\n",
        "date,time,x,y,frame,cov_xx,yaw\n02/13/2024,1:02:03 PM,1e3,-2,map,0.04,1.5\n",
    ],
    "poses": [
        "# t x y z qx qy qz qw\n1700000000.1 1 2 3 0 0 0 1\n1700000000.2 1.5 2 3 0 0 0 1\n",
        "#timestamp, p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], "
        "q_RS_z []\n1403715524907143168,0.5,1.9,0.9,1,0,0,0\n",
        "1 0 0 0.5 0 1 0 0 0 0 1 2e-1\n1 0 0 0.6 0 1 0 0 0 0 1 4e-1\n",
    ],
    "jsonl": [
        '{"t": 1700000000.5, "track": "a", "x": 1, "y": 2}\n{"t": 1700000001, "x": NaN, "y": 2}\n',
        '[{"time": "2024-05-01T10:00:00Z", "position": {"x": 1, "y": 2}, "covariance": '
        '[1, 0, 0, 1, 0, 1]}, {"time": "2024-05-01T10:00:01Z", "lost": true}]',
    ],
    "gpx": [
        f'<?xml version="1.0"?>\n<gpx><wpt/><trk><name>a</name><trkseg>{_POINT.format("1Z")}'
        f"{_POINT.format('5.5')}</trkseg><trkseg>{_POINT.format('9Z')}</trkseg></trk>"
        f"<trk><trkseg>{_POINT.format('3+00:00')}</trkseg></trk></gpx>"
    ],
    "ruview": [
        f'{json.dumps(_SENSING)}\n{{"subcarriers": [1]}}\n'
        + json.dumps(_SENSING | {"tick": 1, "timestamp": 1.8e9, "source": "simulated"}),
        json.dumps(
            [{"type": "pose_data", "timestamp": 1, "payload": {"pose": _SENSING}}], indent=0
        ),
    ],
    "mqtt-log": [
        f"uagv/v2/acme/r1/state {json.dumps(_VDA)}\n2025-01-01T10:00:01+0100 "
        'uagv/v2/acme/r1/connection {"connectionState": "CONNECTIONBROKEN"}\n',
        json.dumps({"tst": 1735725600, "topic": "a/v2/b/c/state", "retain": 0, "payload": _VDA}),
        json.dumps(_VDA, indent=0),
    ],
}


@cache
def scratch():
    return tempfile.TemporaryDirectory(prefix="trackseal-fuzz-")


def capture(data):
    path = Path(scratch().name) / "capture"
    path.write_bytes(data[1:])
    read_capture(path, OPTIONS[data[0] % len(OPTIONS) if data else 0])


def text_seeds(name):
    files = [text if isinstance(text, bytes) else text.encode() for text in TEXTS[name]]
    return [bytes([flags]) + file for file in files for flags in range(len(OPTIONS))]


def parquet_seeds():
    table, file = pyarrow.csv.read_csv(io.BytesIO(_CSV.encode())), io.BytesIO()
    pyarrow.parquet.write_table(table, file, compression="none", store_schema=False)
    return [bytes([flags]) + file.getvalue() for flags in range(len(OPTIONS))]


def request(data):
    """The body of an HTTP write, whose decoder the live bridges share."""
    screen(decode_body(data[1:], _BODY_FORMS[data[0] % 3 if data else 0]).batch)


def request_seeds():
    one = {"track": "a", "t": 1.7e9, "x": 1, "y": 2.5, "covariance": [1, 0, 0, 1, 0, 1]}
    two = {"track": 7, "t_ns": 5, "lost": True, "quaternion": [0, 0, 0, 1], "confidence": 0.5}
    body = {"frame": "map", "observations": [one, two]}
    forms = json.dumps(body).encode(), f"{json.dumps(one)}\n{json.dumps(two)}".encode()
    return [bytes([form]) + data for form, data in enumerate((*forms, msgpack.packb(body)))]


def bag_seeds():
    seeds = []
    for storage, name in (("ros1", "run"), ("mcap", "run/run.mcap"), ("db3", "run/run.db3")):
        bag = Bag(storage).pose("/pose", 0, (1.0, 2.0, 3.0)).fix("/fix", 0, 52.5, 13.4)
        for second in (0.0, 1.0):
            bag.tf(second, "map", "odom", (second, 0.0, 0.0))
            bag.tf(second + 0.5, "odom", "base_link", (0.0, second, 0.0))
        with tempfile.TemporaryDirectory() as folder:
            bag.write(Path(folder) / "run")
            seeds += [bytes([flags]) + (Path(folder) / name).read_bytes() for flags in (0, 2)]
    return seeds


TARGETS = {name: (capture, lambda name=name: text_seeds(name)) for name in TEXTS}
TARGETS["parquet"] = (capture, parquet_seeds)
TARGETS["ros"] = (capture, bag_seeds)
TARGETS["request"] = (request, request_seeds)
