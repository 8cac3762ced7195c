"""What is true: number formats, conventions, each operation and its error budget."""
