import importlib.util
import subprocess
import sys

from numba.core import caching

from pipeline.kernels import simplify
from pipeline.tracks.segment import warm_up

LOADING = """
import sys
from pipeline.kernels import simplify
from pipeline.kernels import column_encoder
from pipeline.tracks.segment import warm_up

warm_up()
for module in column_encoder, simplify:
    for name, function in vars(module).items():
        if getattr(function, "targetoptions", {}).get("nogil"):
            print(name, sum(function.stats.cache_hits.values()))
print("numba.np.linalg" in sys.modules, "scipy.linalg" in sys.modules)
"""


def test_warm_up_loads_every_entry_point_from_the_cache_without_the_compiler():
    warm_up()
    said = subprocess.check_output([sys.executable, "-c", LOADING], text=True)
    assert said.splitlines() == ["_write_columns 1", "_search 1", "_measure 1", "False False"]


def test_a_kernel_imports_where_no_cache_folder_is_writable(monkeypatch):
    def read_only(_):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", read_only)
    module = importlib.util.module_from_spec(simplify.__spec__)
    simplify.__spec__.loader.exec_module(module)
    assert module._search.stats.cache_path is None
    assert simplify._search.stats.cache_path is not None
