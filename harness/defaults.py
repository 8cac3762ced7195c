"""What `--help` must know without importing anything."""

DEFAULT_TIMEOUT = 60.0  # seconds for one call
