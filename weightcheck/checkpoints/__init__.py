"""`weightcheck checkpoint`."""
