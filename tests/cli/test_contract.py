"""The commands, flags and JSON fields that outside scripts rely on, on both logs."""

import os
import subprocess
import sys

import pytest

from tests.support.cli import run
from tests.support.tracks import key_file, legs, walk

WHERE = "status frame t_ns t x y z error_m confidence receipts provisional"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    legs((0, 0, 0), (30, 0, 0), (40, 10, 0), noise_m=0.01).to_csv("cart.csv", index=False)


def lines(command, fields=""):
    result = run(*command.split(), "--json")
    assert result.code == 0, result
    assert all(line.keys() >= set(fields.split()) for line in result.lines), result.lines
    return result.lines


@pytest.mark.parametrize("log", ["embedded", pytest.param("kafka", marks=pytest.mark.kafka)])
def test_a_capture_is_replayed_questioned_proven_pruned_and_forgotten(
    log, request, tmp_path, monkeypatch
):
    if log == "kafka":
        monkeypatch.setenv("TRACKSEAL_BROKER", request.getfixturevalue("broker"))
        monkeypatch.setenv("TRACKSEAL_NAMESPACE", request.getfixturevalue("namespace"))
        monkeypatch.setenv("TRACKSEAL_KEY", key := str(key_file(tmp_path)))
        request.getfixturevalue("start_worker")(tmp_path / "worker", env={"TRACKSEAL_KEY": key})
    sizes = "read accepted rejected tracks segments anchors dense_bytes compact_bytes"
    assert lines("replay cart.csv", sizes)[0]["dense_bytes"] == 201 * 32
    assert lines("tracks", "track observations first_ns last_ns")[0]["observations"] == 201
    found = lines("where cart --at 1699999999 1700000035.05 2023-11-14T23:00:00Z", WHERE)
    assert [answer["status"] for answer in found] == ["unknown", "interpolated", "last_seen"]
    assert lines("last-seen cart", WHERE)[0]["t"] == "2023-11-14T22:14:00.000000000Z"

    lines("zones add dock --box -1,-1,1,1")
    visit = "track frame enter_ns exit_ns earliest_ns latest_ns certain receipts"
    assert lines("visits --zone dock", visit) == lines("visits --box -1,-1,1,1") != []
    assert lines("visits --near 5,2,1") == []
    assert len(lines("visits --near 5,2,1 --within 1.5", visit)) == 1
    (doubt,) = lines("visits --zone dock --from 1700000050 --to 1700000051 --unobserved")
    assert doubt["cannot_rule_out"][0]["track"] == "cart"
    assert lines("last-seen cart --zone dock", WHERE)[0]["x"] == pytest.approx(1, abs=0.11)
    lines("annotate cart --from 1700000030 --to 1700000040 --text overheating")
    hit = "track from_ns to_ns text score receipts"
    assert lines("search overheating", hit)[0]["from_ns"] == 1_700_000_030 * 10**9
    assert lines("search waiting --zone dock", hit)[0]["kind"] == "stationary"

    report = "segments verified signed erased failed coverage heads"
    (head,) = lines("verify --require verified", report)[0]["heads"]
    lines("export --format bundle --source -o proof")
    lines("key show -o public.pem")
    lines("digest", "geometry segments")
    assert lines("prune --older-than 0")[0]["segments"] == 1
    assert lines("verify")[0]["signed"] == 1
    assert run("verify", "--require", "verified").code == 1
    (erased,) = lines("forget cart")
    assert (erased["annotations"], erased["source_removed"]) == (1, log == "embedded")
    assert (lines("verify")[0]["erased"], lines("tracks"), lines("search overheating")) == (
        1,
        [],
        [],
    )
    outside = f"verify proof --trust public.pem --expect-head {head} --store elsewhere"
    assert lines(outside, report)[0]["verified"] == 1
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("tracks", "201"),
        ("where cart --at 1700000035.05", "interpolated at 2023-11-14T22:13:55.05Z"),
        ("snapshot --at 1800000000", "last seen"),
        ("path cart --from 1700000035", "2023-11-14T22:13:55Z"),
        ("gaps", "No gap."),
        ("visits --box 1,-1,2,1 --unobserved", "Can't rule out"),
        ("phases cart", "cart stopped and waited"),
        ("search moved", "cart moved"),
        ("zones", "No zone yet"),
        ("verify --each", "Passed: 1 segments, 1 verified"),
        ("flush", "All is checkpointed"),
    ],
)
def test_output_is_for_people_by_default(command, words):
    run("replay", "cart.csv")
    result = run(*command.split())
    assert (result.code, words in result.out) == (0, True), result


@pytest.mark.parametrize(
    ("command", "error"),
    [
        ("where", "usage"),
        ("wear cart", "usage"),
        ("where cart", "invalid_input"),
        ("where cart --at noon", "invalid_input"),
        ("where ghost --at 1", "not_found"),
        ("where cart --times absent.txt", "io_error"),
        ("visits --box 1,2,3", "invalid_input"),
        ("visits --near 1,2,nan", "invalid_input"),
        ("visits --zone z --box 0,0,1,1", "invalid_input"),
        ("path cart --from 2 --to 1", "invalid_input"),
        ("prune", "invalid_input"),
        ("verify cart.csv", "invalid_input"),
        ("tracks --store absent", "not_found"),
    ],
)
def test_unusable_input_exits_2_with_one_json_object(command, error):
    run("replay", "cart.csv")
    result = run("--json", *command.split())
    (line,) = result.lines
    assert (result.code, list(line), line["error"]) == (2, ["error", "message"], error)


def test_the_common_flags_may_stand_anywhere():
    lines("zones --store there add dock --box 0,0,1,1")
    for command in ("--store=there zones list", "zones --store there list", "zones --store there"):
        assert [zone["name"] for zone in lines(command)] == ["dock"]
    assert run("zones").code == 2


def test_a_times_file_as_windows_saves_it_is_read_and_a_bad_line_is_named(tmp_path):
    run("replay", "cart.csv")
    times = tmp_path / "times.txt"
    times.write_text('# times\n"2023-11-14 22:13:21"\n\n1700000000\n', "utf-16", newline="\r\n")
    result = run("where", "cart", "--times", times, "--json")
    assert [line["t_ns"] // 10**9 for line in result.lines] == [1700000001, 1700000000]
    assert "no zone" in result.err
    times.write_text("1\nnoon\n")
    assert "times.txt, line 2" in run("where", "cart", "--times", times).err


def python(code, **env):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=True)


def test_a_query_imports_neither_faust_nor_numba():
    run("replay", "cart.csv")
    queries = [
        "where cart --at 1700000001 --exact",
        "visits --box 0,0,1,1",
        "search moved",
        "verify",
    ]
    loaded = python(
        "import sys; from pipeline.cli.main import run\n"
        f"assert not any(run(query.split()) for query in {queries})\n"
        "print(*sys.modules)"
    ).stdout.split()
    assert not {"faust", "numba", "pandas", "aiokafka", "pyarrow"} & set(loaded)


def test_separate_processes_write_the_same_bytes_with_any_number_of_threads(tmp_path):
    walk(40_000).assign(track=list("ab") * 20_000).to_csv("two.csv", index=False)
    for cpus in (1, 4):
        python(
            f"import os; os.cpu_count = lambda: {cpus}\n"
            "from pipeline.cli.main import run\n"
            f"run('replay two.csv --store {cpus}'.split())\n"
            f"run('export --format bundle --source -o {cpus}.bundle --store {cpus}'.split())",
            PYTHONHASHSEED=str(cpus),
            TRACKSEAL_KEY=str(key_file(tmp_path)),
        )
    assert (tmp_path / "1.bundle").read_bytes() == (tmp_path / "4.bundle").read_bytes()


def test_help_loads_every_command():
    result = run("--help")
    assert result.code == 0
    assert all(name in result.out for name in ("replay", "gate", "inbox", "serve", "last-seen"))
