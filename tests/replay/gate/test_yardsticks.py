"""The gate's own measures, baselines and questions, against plain references."""

import sqlite3
from contextlib import closing
from itertools import pairwise
from typing import get_args

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from pipeline.events.policy import PolicyRules
from pipeline.events.rows import Rows
from pipeline.tracks.phases import Kind, caption
from replay.demo.scenarios import SCENARIOS, warehouse
from replay.gate import line as lines
from replay.gate import semantic
from replay.gate.baselines import Access, Tables, by_score, scores
from replay.gate.line import Line
from replay.gate.method import Claims, Event, errors_m, errors_s, overstated
from replay.gate.ordered import make_ordered
from replay.gate.questions import make_questions
from replay.gate.semantic import make_descriptions
from replay.gate.trial import Exam, run_trial
from replay.gate.workload import capture_workload, scenario_workload, true_lines
from replay.readers.interface import ReadOptions

S = 10**9
BOX = (-1.25, -1.25, 2.25, 1.25)


def line_of(seconds, points, gap_s=5, **extras):
    xyz = np.array([(x, y, 0) for x, y in points], float)
    extras = {name: np.array(values, float) for name, values in extras.items()}
    rows = Rows.in_frame(np.array(seconds) * S, xyz, **extras)
    return Line.of(rows, rows.t_ns[:0], gap_s * S)


steps = st.tuples(st.integers(1, 7), st.integers(-4, 4), st.integers(-4, 4))


@given(st.lists(steps, min_size=1, max_size=30))
def test_time_in_a_box_is_what_shapely_cuts_from_each_edge(steps):
    line = line_of(np.cumsum([step[0] for step in steps]), [step[1:] for step in steps])
    box, expected = shapely.box(*BOX), 0.0
    for (_, *start), (seconds, *end) in pairwise(steps):
        if seconds <= 5 and start == end:
            expected += seconds * box.contains(shapely.Point(start))
        elif seconds <= 5:
            edge = shapely.LineString([start, end])
            expected += seconds * edge.intersection(box).length / edge.length
    visits = line.visits(BOX, *line.period)
    assert sum(b - a for a, b in visits) / S == pytest.approx(expected, abs=1e-6)


@given(st.lists(steps, min_size=1, max_size=30), st.integers(0, 300))
def test_the_backward_search_finds_the_end_of_the_last_visit(steps, half_seconds):
    line = line_of(np.cumsum([step[0] for step in steps]), [step[1:] for step in steps])
    visits = line.visits(BOX, 0, before_ns := half_seconds * S // 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_BLOCK_ROWS", 3)
        assert line.last_in(BOX, before_ns) == (visits[-1][1] if visits else None)


def test_errors_are_taken_at_each_observations_own_time():
    rows = line_of([0, 1, 3, 4, 6], [(0, 0), (0, 0), (0, 0), (4, 0), (4, 2)]).rows
    kept = line_of([0, 4], [(0, 0), (4, 0)])
    assert errors_m(rows, [kept]).tolist() == [0, 1, 3, 0, 2]
    assert errors_s(rows, kept.rows.t_ns).tolist() == [0, 1, 1, 0, 2]


@pytest.mark.parametrize(
    ("second", "confidence", "variance", "raised"),
    [
        (1, 0.2, 4.0, 0),
        (1, 0.21, 4.0, 1),
        (1, 0.2, 3.9, 1),
        (0, 0.9, 1.0, 0),
        (0, 0.91, 1.0, 1),
        (1, np.nan, np.nan, 0),
    ],
)
def test_an_answer_is_held_to_the_rows_that_were_dropped(second, confidence, variance, raised):
    line = line_of(range(4), [(0, 0)] * 4, confidence=[0.9, 0.9, 0.2, 0.9], cov_xx=[1, 1, 4, 1])
    claims = Claims(np.array([second * S]), np.array([confidence]), np.array([variance]))
    assert overstated(line.rows, np.array([0, 3 * S]), claims) == raised


def test_scores_follow_the_formula_and_the_best_rows_fill_the_budget():
    workload = scenario_workload(warehouse(hours=0.1, tracks=1), PolicyRules())
    ((key, line),) = workload.lines.items()
    history = [Access(key, "dock", [int(line.rows.t_ns[1])])] * 3
    found = scores(workload, history)[key]
    assert found[0] == pytest.approx(0.25 * 0 + 0.35 / 4 + 0.40)
    assert found[1] == pytest.approx(0.25 + 0.35 + 0.40)
    away = int(line.rows.xyz[:, 0].argmax())
    assert found[away] == pytest.approx(0.25 * away / (len(found) - 1) + 0.35 / 4 + 0.20)
    tables, footprint = by_score(workload, history, 2000)
    kept = np.isin(line.rows.t_ns, tables.lines[key].rows.t_ns)
    assert 1950 < footprint.stored_bytes <= 2000 and found[kept].min() >= found[~kept].max()


@pytest.mark.parametrize("name", SCENARIOS)
def test_dense_storage_answers_nearly_every_question_truly(name):
    scenario = SCENARIOS[name](0, 2.0, 1)
    workload = scenario_workload(scenario, PolicyRules())
    questions = make_questions(workload, true_lines(scenario, workload), 40, 0)
    descriptions = make_descriptions(scenario, workload, 40, 0, semantic.read_wordings())
    success = run_trial(Exam(workload, questions, descriptions), "dense").marks.success
    assert len(success) == 7 and min(success.values()) >= 95
    nothing = Tables(workload, {})
    asked = [question for question in questions if question.kind != "in_gap"]
    assert np.mean([q.miss(q.ask(nothing)) <= q.tolerance for q in asked]) < 0.25
    for description in descriptions:
        true = description.truth[0]
        assert not description.is_met_by(true._replace(track="another"))
        assert not description.is_met_by(Event(true.track, true.from_ns - 10**15, true.to_ns))


def test_ordered_and_timed_questions_fail_a_search_that_ignores_order_and_time():
    scenario = SCENARIOS["warehouse"](0, 2.0, 1)
    workload = scenario_workload(scenario, PolicyRules())
    asked = make_ordered(scenario, workload, 60, 0, semantic.read_wordings())
    (track,) = scenario.tracks

    def latest_stop(description):
        named = (s for s in track.stops if s.place in description.text)
        stops = [Event(track.name, *s[1:]) for s in named if s.from_ns <= description.to_ns]
        return stops[-1] if stops else Event(track.name, 0, 1)

    for kind in semantic.TEXT_ONLY:
        own = [each for each in asked if each.kind == kind]
        assert len(own) == 60
        assert all(each.is_met_by(each.truth[0] if each.truth else None) for each in own)
        assert np.mean([each.is_met_by(latest_stop(each)) for each in own]) < 0.8


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_paraphrase_shares_a_word_or_its_stem_with_any_caption(name):
    scenario = SCENARIOS[name](0, 0.01, 9)
    subjects = " ".join([semantic.LABELS[name], *(track.name for track in scenario.tracks)])
    texts = [
        f"{kind} {caption(subjects, kind, [zone])}"
        for kind in get_args(Kind)
        for zone in scenario.zones
    ]
    wordings = semantic.read_wordings()["paraphrase"][name]
    paraphrases = [text for own in wordings.values() for text in own]
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE captions USING fts5(text, tokenize='porter')")
        db.execute("INSERT INTO captions VALUES (?)", (" ".join(texts),))
        words = " ".join([*paraphrases, "waiting"]).split()
        found = "SELECT 1 FROM captions(?)"
        assert [w for w in words if db.execute(found, (f'"{w}"',)).fetchone()] == ["waiting"]


@pytest.mark.parametrize(
    "rows",
    [
        ["a,map,1,0,0"],
        ["a,map,1,0,0", "a,map,1,5,5", "a,map,2,1,0", "a,map,2,1,0.01", "a,map,3,2,0"],
        ["a,map,1,0,0", "a,odom,1,9,9", "a,map,2,1,0", "a,odom,3,9,8", "b,odom,900,3,3"],
    ],
    ids=["one row", "repeated times", "frames"],
)
def test_odd_captures_are_measured_without_false_alarms(tmp_path, rows):
    (path := tmp_path / "odd.csv").write_text("\n".join(["track,frame,t,x,y", *rows]))
    workload = capture_workload(path, ReadOptions(), PolicyRules(), 0)
    exam = Exam(workload, make_questions(workload, workload.lines, 5, 0))
    dense, ours = run_trial(exam, "dense"), run_trial(exam, "geometric")
    assert dense.fidelity.max_error_m == 0 and ours.fidelity.max_error_m <= 0.1
    assert (ours.receipt_coverage, ours.marks.success["position"]) == (1, 100)
    assert run_trial(exam, "score", budget_bytes=1).fidelity.dropped_tracks == len(workload.lines)
