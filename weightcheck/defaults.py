"""What `--help` must know without importing anything."""

DEFAULT_TIMEOUT = 60.0  # seconds for one call
SWITCH_INTERVAL = 2e-4  # seconds; a worker that has answered should not wait long for the oracle
