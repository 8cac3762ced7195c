import os
from collections import Counter

from hypothesis import settings

# Tests run side by side, so that a framework's own threads would only get in the way.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# No test may depend on an earlier run, or leave compilations in the home folder.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# What released interfaces and stored files rest on is never thinned out.
PROMISES = ("test_released.py", "test_package.py", "test_storage.py")


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, help="run every n-th case of each test")


def pytest_collection_modifyitems(config, items):
    seen, kept, dropped = Counter(), [], []
    for item in items:
        test = item.nodeid.partition("[")[0]
        is_due = seen[test] % config.getoption("every") == 0 or item.path.name in PROMISES
        (kept if is_due else dropped).append(item)
        seen[test] += 1
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)
