"""The form of `--help`."""

import re

import typer

from pipeline.cli import main
from tests.support.cli import run


def test_every_help_page_names_values_in_words_and_lists_every_flag():
    def pages(command, words):
        yield command, words
        for name, each in getattr(command, "commands", {}).items():
            yield from pages(each, [*words, name])

    for command, words in pages(typer.main.get_command(main._app([])), []):
        text = run(*words, "--help").out
        assert not re.search(r"<(bool|str|int|float|path|list)|[{╭]\w+}", text), words
        shown = (each for each in command.params if not each.hidden)
        assert all(flag in text for each in shown for flag in each.opts if flag[0] == "-"), words
    where = run("where", "-h").out
    assert where.startswith("Usage: trackseal where [OPTIONS] TRACK\n")
    assert re.search(r"--frame FRAME +The coordinate frame.\n +--exact +Answer", where)
