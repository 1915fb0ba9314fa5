"""RuView recordings and MQTT logs: the files around the messages. The decoders have their own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from pipeline.events.errors import InputError
from pipeline.events.rows import LOST
from pipeline.events.times import to_ns
from tests.support.reading import read, same_rows

EXAMPLES = Path(__file__).parents[3] / "examples"
TOPIC = "uagv/v2/acme/r1/visualization"


def sensing(tick, *people):
    persons = [{"id": number, "position": [tick, 0, 2.5]} for number in people]
    return {"type": "sensing_update", "timestamp": 1.7e9 + tick, "tick": tick, "persons": persons}


def visualization(second, serial="r1"):
    return {
        "headerId": second,
        "timestamp": f"2025-01-01T10:00:{second:02}Z",
        "manufacturer": "acme",
        "serialNumber": serial,
        "agvPosition": {"x": second, "y": 1.5, "mapId": "L{1", "positionInitialized": True},
    }


def saved(tmp_path, lines):
    (tmp_path / "rec.log").write_text("\n".join(lines))
    return tmp_path / "rec.log"


def test_sample_capture_is_what_its_generator_writes():
    made = subprocess.run([sys.executable, EXAMPLES / "make_ruview.py"], capture_output=True)
    assert made.stdout == (EXAMPLES / "ruview.jsonl").read_bytes()


def test_sample_capture_gives_each_person_once_a_tick():
    lines = (EXAMPLES / "ruview.jsonl").read_text().splitlines()
    assert len(set(lines)) < len(lines) - 3
    people = [p for line in dict.fromkeys(lines) for p in json.loads(line).get("persons", [])]
    found = read(EXAMPLES / "ruview.jsonl")
    for number in (0, 1):
        floor = [p["position"][::2] for p in people if p["id"] == number]
        assert found.tracks[f"ruview/{number}"].xyz[:, :2].tolist() == floor
    assert not found.rejects


@pytest.mark.parametrize(
    "form",
    [
        lambda messages: [json.dumps(m, indent=2) for m in messages],
        lambda messages: [json.dumps(messages)],
        lambda messages: [json.dumps(messages, indent=2)],
        lambda messages: ["[" + ",\n".join(map(json.dumps, messages)) + "]"],
        lambda messages: [
            json.dumps({"type": "pose_data", "timestamp": m["timestamp"], "payload": {"pose": m}})
            for m in messages
        ],
    ],
)
def test_ruview_in_another_form_gives_the_same_rows(tmp_path, form):
    messages = [sensing(tick, 0) for tick in (1, 2, 3)]
    plain = read(saved(tmp_path, map(json.dumps, messages)))
    other = read(saved(tmp_path, form(messages)))
    assert (other.counts, other.rejects) == ({"rec/0": 3}, [])
    assert same_rows(plain.only, other.only)


def test_ruview_cut_last_line_is_one_reject(tmp_path):
    found = read(saved(tmp_path, [json.dumps(sensing(1, 0)), json.dumps(sensing(2, 0))[:-9]]))
    assert (found.counts, [reject.line for reject in found.rejects]) == ({"rec/0": 1}, [2])


def test_track_flag_names_one_person_but_never_merges_two(tmp_path):
    assert read(saved(tmp_path, [json.dumps(sensing(1, 7))]), track="ann").counts == {"ann": 1}
    both = read(saved(tmp_path, [json.dumps(sensing(1, 7, 8))]), track="hall")
    assert both.counts == {"hall/7": 1, "hall/8": 1}


def test_ruview_of_an_empty_room_says_so(tmp_path):
    with pytest.raises(InputError, match="saw nobody"):
        read(saved(tmp_path, [json.dumps(sensing(1))]))


def wrapped(message, payload):
    return json.dumps(
        {"tst": message["timestamp"], "topic": TOPIC, "retain": 0, "payload": payload}
    )


@pytest.mark.parametrize(
    "form",
    [
        lambda m: f"{TOPIC} {json.dumps(m, indent=2)}",
        lambda m: f"{TOPIC}\t{json.dumps(m)}\r\nhome/lamp on\n{TOPIC} (null)",
        lambda m: f"{m['timestamp']} {TOPIC} {json.dumps(m | {'timestamp': None})}",
        lambda m: f"[{m['timestamp']}] {TOPIC} {json.dumps(m)}",
        lambda m: f"{1735725600 + m['headerId']}.0 {TOPIC} {json.dumps(m | {'timestamp': None})}",
        lambda m: wrapped(m, json.dumps(m)),
        lambda m: wrapped(m, m | {"timestamp": None}),
        json.dumps,
    ],
)
def test_mqtt_log_in_another_form_gives_the_same_rows(tmp_path, form):
    messages = [visualization(second) for second in range(3)]
    plain = read(saved(tmp_path, [f"{TOPIC} {json.dumps(m)}" for m in messages]))
    other = read(saved(tmp_path, map(form, messages)))
    assert (other.counts, other.rejects) == ({"acme/r1": 3}, [])
    assert same_rows(plain.only, other.only)
    assert other.only.t_ns[2] == to_ns("2025-01-01T10:00:02Z")


def test_mqtt_log_loses_only_its_bad_messages(tmp_path):
    good = [f"{TOPIC} {json.dumps(visualization(second))}" for second in range(2)]
    found = read(saved(tmp_path, [good[0], "Error: lost", f"{TOPIC} {{", '"x": 1,', good[1]]))
    assert found.counts == {"acme/r1": 2}
    assert [(r.line, r.reason) for r in found.rejects] == [(2, "syntax"), (3, "syntax")]


@pytest.mark.parametrize("wanted", ["uagv/v2/+/r2/#", "uagv/v2/acme/r2/state"])
def test_topic_flag_is_an_mqtt_filter(tmp_path, wanted):
    lines = [f"uagv/v2/acme/{r}/state {json.dumps(visualization(0, r))}" for r in ("r1", "r2")]
    assert read(saved(tmp_path, lines), topics=[wanted]).counts == {"acme/r2": 1}


def test_unlocalised_robot_is_lost(tmp_path):
    message = visualization(1)
    message["agvPosition"]["positionInitialized"] = False
    lines = [f"{TOPIC} {json.dumps(m)}" for m in (visualization(0), message)]
    assert read(saved(tmp_path, lines)).only.frame.tolist() == [0, LOST]
