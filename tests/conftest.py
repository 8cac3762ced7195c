import os

from hypothesis import settings

# Tests run side by side, so that a framework's own threads would only get in the way.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
