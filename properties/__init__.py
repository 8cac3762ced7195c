"""What must hold: one declaration per operation, its cases, the checks, and diagnosis."""
