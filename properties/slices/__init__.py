"""What operations share that act on each slice of a tensor through its norm."""
