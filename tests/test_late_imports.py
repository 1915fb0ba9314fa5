"""Any thread may be the first to need a slow library."""

import ast
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "pipeline"
# Commands start in one thread, and a caller that brings a DataFrame has loaded pandas.
EXEMPT = {*PACKAGE.glob("cli/*.py"), PACKAGE / "ingest/dataframes.py"}

SEAL_AND_PACK = """
import sys, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from pipeline.events.policy import Policy
from pipeline.events.rows import Rows
from pipeline.kernels.column_coding import pack_columns
from pipeline.tracks.runs import simplified_runs

rows = Rows(np.arange(9), np.zeros((9, 3)), np.zeros(9, np.int32), ("map",))
with ThreadPoolExecutor(1) as pool:
    sealed = pool.submit(simplified_runs, rows, Policy())
    while "numba" not in sys.modules:
        time.sleep(0.001)
    pack_columns(rows.t_ns)
    print(len(sealed.result().anchors))
"""


def test_one_thread_packs_while_another_is_loading_the_kernels_to_seal():
    assert subprocess.check_output([sys.executable, "-c", SEAL_AND_PACK], text=True) == "2\n"


def unlocked_imports(node, in_function=False):
    if isinstance(node, ast.With) and ast.unparse(node.items[0]) == "IMPORT_LOCK":
        return
    dynamic = isinstance(node, ast.Call) and ast.unparse(node.func) == "import_module"
    if in_function and (dynamic or isinstance(node, ast.Import | ast.ImportFrom)):
        yield node.lineno
    in_function |= isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    for child in ast.iter_child_nodes(node):
        yield from unlocked_imports(child, in_function)


def test_every_import_inside_a_function_holds_the_import_lock():
    paths = sorted(set(PACKAGE.rglob("*.py")) - EXEMPT)
    found = [f"{p}:{n}" for p in paths for n in unlocked_imports(ast.parse(p.read_text()))]
    assert paths and found == []
