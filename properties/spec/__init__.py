"""What an operation on tensors declares, and how its cases are read, checked and called."""
