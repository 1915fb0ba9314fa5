"""Runs `trackseal` in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from pipeline.cli.main import run as run_command


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not strict JSON")

        return [json.loads(line, parse_constant=refuse) for line in self.out.splitlines()]


def run(*arguments):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        code = run_command([str(argument) for argument in arguments])
    return Result(
        code, *(stream.buffer.getvalue().decode(errors="replace") for stream in (out, err))
    )
