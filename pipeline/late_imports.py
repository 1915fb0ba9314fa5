"""The lock for imports inside functions, which keep slow libraries from delaying every command.

Python can't import a package from two threads that enter it by different modules: one of them gets
a deadlock error or a half-made module. So such an import stands in `with IMPORT_LOCK:`.
"""

import threading

IMPORT_LOCK = threading.RLock()
