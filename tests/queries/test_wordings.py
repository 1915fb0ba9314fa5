"""Wordings whose parts stand apart, read with no store. They are model-written."""

import pytest

from pipeline.queries.questions.names import Known
from pipeline.queries.questions.question import Question, describe
from pipeline.queries.questions.understanding import Plan, plan_of

KNOWN = Known(("r1", "max"), (), ("lab", "upper-limit", "pre-wash"), ())


def plan(text: str) -> Plan:
    return plan_of(text, Question(), KNOWN, None, has_period=False)


READINGS = {
    "any visit of r1 to lab, longer than 90 s": [
        "The maximum in the lab is 90 s. When did r1 exceed it?",
        "r1 spent more time in the lab than 90 s",
        "r1 broke the 90 s limit in the lab",
        "r1 did not leave the lab within 90 s",
        "90 s went by and r1 had not left the lab",
        "r1 left the lab only after 90 s had passed",
        "Return r1 in the lab, minimum duration 90 s",
    ],
    "any stop of r1 in lab, shorter than 90 s": [
        "r1 left the lab within 90 s of arriving",
        "r1 did not stay in the lab for more than 90 s",
        "r1 waited in the lab under 90 s before moving on",
        "a stop of r1 in the lab that failed to reach 90 s",
        "Ignore anything over 90 s: when did r1 stop in the lab?",
    ],
    "the longest stop of r1 in lab": [
        "which stop of r1 in the lab lasted longer than any other?",
        "how long did r1's longest stop in the lab last?",
        "sort r1's stops in the lab, longest first",
    ],
    "the first stop of r1 in lab": ["which stop of r1 in the lab came before all the others?"],
    "any stop in a zone of r1, just before a visit to lab": [
        "Return the origin of r1's trip to the lab",
        "where did r1's journey to the lab begin?",
    ],
    "any stop in a zone of r1, next after a visit to lab": [
        "r1: lab -> ?",
        "the destination of r1 when it left the lab",
    ],
    "any gap of r1": ["when did the tracker stop picking up r1?", "r1 was outside coverage"],
    "the last sighting of r1": ["r1 is missing. Where was it last seen?", "r1 whereabouts"],
    # These look like the wordings above, and mean something else.
    "the last gap of r1": ["where did we last lose r1?"],
    "any phase of r1 in lab": ["did r1 go back to the lab?", "did r1 return to the lab?"],
    "any stop of r1 in pre-wash": ["r1 stopped in pre-wash"],
    "any stop of max in upper-limit, longer than 80 s, shorter than 125 s": [
        "did max wait in upper-limit for 100 s?"
    ],
    "any stop of r1, next after a visit to lab, longer than 90 s": [
        "r1 stopped for over 90 s after leaving the lab"
    ],
}


@pytest.mark.parametrize(("meant", "texts"), READINGS.items())
def test_wordings_of_one_question_are_read_alike_and_in_full(meant, texts):
    for text in texts:
        assert (describe(plan(text).question), plan(text).weight) == (meant, 1), text


@pytest.mark.parametrize(
    "text",
    [
        "r1 left the lab for more than 90 s",
        "r1 never stayed in the lab for more than 90 s",
        "r1 did not stop in the lab for 90 s",
        "r1 left the lab and reached the garage within 90 s",
        "r1 basement longest stay",
        "find a bicycle resting in the lab",
        "where is the manual for r1?",
    ],
)
def test_a_question_that_phases_cannot_answer_is_not_taken_for_another(text):
    assert plan(text).weight == 0 and (plan(text).notes or plan(text).unmatched)
