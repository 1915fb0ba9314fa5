"""What makes a draft valid, and the note that a valid one names."""

import codecs
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.events.drafts import NOTE_BYTES, Draft
from pipeline.events.errors import InputError, LimitError
from pipeline.memory.checks import check, decoded
from pipeline.memory.frontmatter import parse, render, to_text
from pipeline.memory.notes import confidence
from tests.support.memory import AUDIT, CELL, RECIPE, alias_bomb, family_note, fields_of, note


def checked(text=None, name="draft.md", **fields):
    return check(Draft(robot="arm", cell=CELL, name=name, note=text, **fields))


def evidence(**given):
    return note(evidence={"cells": [CELL], **given})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Just prose.", "missing YAML front matter"),
        ("---\nscope: global\n", "unterminated"),
        ("---\n- a\n---\n", "must be a mapping"),
        ("---\n---\n", "must be a mapping"),
        ("---\nscope: global\ntitle: a: b\n---\n", "at line 3"),
        ("---\na: !!python/object:os.system x\n---\n", "YAML tag"),
        (f'---\na: !!float "{"1:" * 200}1"\n---\n', "holds a YAML tag"),
        ("---\na: !!int ''\n---\n", "invalid YAML"),
        ("---\n? [a]\n: b\n---\n", "invalid YAML"),
        (note(scope="suite"), "memory migrate"),
        (note(scope=["global"]), "scope must be"),
        (note(kind="hunch"), "kind must be"),
        (note(title=...), "needs 'title'"),
        (note(title=None), "title must be text"),
        (note(applies_when=" "), "needs 'applies_when'"),
        (note(confidence="sure"), "confidence must be"),
        (note(evidence={"cells": []}), "evidence.cells"),
        (note(evidence=[CELL]), "evidence.cells"),
        (note(id={"a": 1}), "id must be text"),
        (family_note(regime=...), "needs 'regime'"),
        (family_note(task_id=None), "needs 'task_id'"),
        (evidence(attempts=[3]), "evidence.attempts"),
        (evidence(attempts=-1), "evidence.attempts"),
        (evidence(attempts=True), "evidence.attempts"),
        (evidence(solved_seeds=3), "evidence.solved_seeds"),
        (evidence(failed_seeds=[[0]]), "evidence.failed_seeds"),
        (evidence(tracks=["robot-1"]), "evidence.tracks, entry 1"),
        (evidence(tracks=[{"track": "r", "from": "noon", "to": 5}]), "'noon' is not a time"),
        (evidence(tracks=[{"track": "r", "from": 6, "to": 5}]), "is after"),
    ],
)
def test_an_invalid_note_is_refused_with_its_reason(text, reason):
    with pytest.raises(InputError, match=reason):
        checked(text)


@pytest.mark.parametrize(
    "id", ["../MEMO", "/etc/x", "a/b", "a\\b", "..", ".a", "a\0", "c:x", "x" * 121]
)
def test_an_id_cannot_leave_its_folder(id):
    with pytest.raises(InputError):
        checked(note(id=id))
    with pytest.raises(InputError):
        checked(family_note(suite=f"{id}/"))


@pytest.mark.parametrize(
    ("name", "id"),
    [
        ("new_global_strategy_lift.md", "strategy_lift"),
        ("new_task-family_lift.md", "lift"),
        ("new_lift_draft.md", "lift"),
        ("task-family_lift.md", "lift"),
        ("strategy_lift_draft.md", "lift"),
        ("failure_lift.md", "lift"),
        ("抓取.md", "抓取"),
    ],
)
def test_a_note_without_an_id_is_named_after_its_file(name, id):
    assert checked(note(id=...), name).path == f"global/{id}.md"


def test_a_family_id_is_always_computed_and_task_zero_is_fine():
    path = checked(family_note(task_id=0, id="mine")).path
    assert path == "task-family/task-family_libero10_task_t0.md"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a_s0"], "single-shot"),
        (["a_s0", "a_s0"], "single-shot"),
        (["a_s0", "b_s0"], "probable"),
        (["goal_swap_t1_s0", "goal_swap_t1_s1", "goal_swap_t1_s2"], "probable"),
        (["goal_swap_t1_s0", "goal_swap_t1_s1", "goal_swap_t2_s0"], "verified"),
    ],
)
def test_confidence_counts_cells_and_tasks(cells, expected):
    assert confidence(cells) == expected


def test_cited_times_keep_their_nanoseconds():
    cited = "tracks: [{track: r-1, from: 2026-01-01T00:00:00.123456789Z, to: 1767225601}]"
    [found] = checked(note().replace("attempts: 1", cited)).citations
    assert (found.from_ns, found.to_ns) == (1767225600_123456789, 1767225601_000000000)


@pytest.mark.parametrize(
    "text",
    [
        alias_bomb(),
        note().replace("kind:", "loop: &a [*a]\nkind:"),
        note().replace("kind:", f"s: &s {'word ' * 10_000}\nt: [{'*s, ' * 5000}]\nkind:"),
        note().replace("kind:", f"deep: {'{a: ' * 50_000}\nkind:"),
        note().replace("kind:", f"n: {'1:' * 100_000}1\nkind:"),
        note(body="x" * NOTE_BYTES),
    ],
    ids=["aliases", "cycle", "long alias", "nesting", "base 60", "size"],
)
def test_a_draft_that_would_swell_is_refused_before_it_is_built(text):
    with pytest.raises(LimitError):
        checked(text)


def test_ordinary_aliases_work():
    text = note().replace("attempts: 1", "solved_seeds: &s [0, 1]\n  failed_seeds: *s")
    assert checked(text).page.fields["evidence"]["failed_seeds"] == [0, 1]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
    ],
)
def test_any_editors_file_reads_as_the_clean_one(saved):
    assert to_text(saved(text := note(title="Größe"))) == text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-32"])
def test_other_encodings_are_read_for_a_draft_and_never_by_the_stored_rule(encoding):
    data = (text := note(title="Größe")).encode(encoding)
    assert decoded(data, 2**20, "the note") == text
    with pytest.raises(InputError, match="save it as UTF-8"):
        to_text(data)


@pytest.mark.parametrize(
    ("audit", "recipe", "reason"),
    [
        (AUDIT, None, "recipe is missing"),
        (None, RECIPE, "audit is missing"),
        ("[]", RECIPE, "must be a JSON object"),
        ("{", RECIPE, "not valid JSON"),
        ("[" * 100_000, RECIPE, "levels"),
        (AUDIT, "\n", "no action"),
        (AUDIT, RECIPE + "oops\n", "line 3 of the recipe"),
        ('{"libero_terminated": false}', RECIPE, "records failure"),
        ('{"success": 0}', RECIPE, "records failure"),
        ('{"status": "Failed"}', RECIPE, "records failure"),
    ],
    ids=range(10),
)
def test_an_unusable_pair_is_refused(audit, recipe, reason):
    with pytest.raises(InputError, match=reason):
        checked(audit=audit, recipe=recipe)


def test_a_failed_step_is_not_a_failed_run():
    audit = json.dumps({"libero_terminated": True, "pick_result": {"success": False}})
    assert checked(audit=audit, recipe=RECIPE).path == f"task-specific/{CELL}.json"


def test_changing_a_field_keeps_other_lines_and_every_comment():
    head = "# by Ana\nwhen: 2026-01-01  # then\nevidence:\n  cells: ['a #1']  # mine\nz: 'q'\n"
    text = render(parse(f"---\n{head}---\nBody\n"), {"evidence": {"cells": ["b_s0"]}})
    kept = "# by Ana\nwhen: 2026-01-01  # then\n# mine\nevidence:\n  cells: [b_s0]\nz: 'q'\n"
    assert text == f"---\n{kept}---\nBody\n"


@pytest.mark.parametrize("head", ["{a: 1, evidence: [x]}", "evidence: &e [x]\na: *e"])
def test_front_matter_that_cannot_be_patched_is_written_afresh(head):
    page = parse(f"---\n{head}\n---\n")
    assert fields_of(render(page, {"evidence": ["y"]})) == {**page.fields, "evidence": ["y"]}


_TRICKY = st.sampled_from(
    ["no", "1e3", "0x1f", "1_0", "10_task_s0", "~", "2026-01-01", "a: b", "="]
)
_SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | _TRICKY
)
_VALUES = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=20) | _TRICKY, inner),
    max_leaves=8,
)


@given(_VALUES)
def test_what_we_write_reads_back_the_same_in_pyyaml(value):
    text = render(parse("---\na: 1\n---\n"), {"value": [value]})
    assert fields_of(text) == parse(text).fields == {"a": 1, "value": [value]}


@given(
    st.integers(0, len(note())),
    st.integers(0, 20),
    st.text("-:[]{}&*!|>'\"%@`#?,\n \ta1.<=", max_size=6),
)
def test_a_damaged_draft_is_valid_or_refused_and_never_crashes(at, cut, inserted):
    try:
        path = checked(note()[:at] + inserted + note()[at + cut :]).path
    except InputError:
        return
    assert path.startswith("global/") and path.count("/") == 1
