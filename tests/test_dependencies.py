"""pyproject.toml declares every package that the source imports, and each has a pin."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = {"pipeline", "replay"}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def names(requirements):
    return {re.match(r"[\w.-]*", line)[0].lower().replace("_", "-") for line in requirements}


def declared():
    extras = [lines for name, lines in PROJECT["optional-dependencies"].items() if name != "dev"]
    return names(PROJECT["dependencies"]).union(*map(names, extras))


def imported():
    modules = set()
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    provided = {*sys.stdlib_module_names, "_typeshed"}  # which only type checkers import
    return {module.partition(".")[0] for module in modules} - provided - PACKAGES


def test_every_imported_package_is_declared():
    # An extra that isn't installed is taken to have its module's name.
    providers, known = packages_distributions(), declared()
    assert {m for m in imported() if not names(providers.get(m, [m])) & known} == set()


def test_every_declared_package_is_pinned():
    assert declared() - names((ROOT / "infra/constraints.txt").read_text().split()) == set()
