"""What is reported about a target without being judged."""
