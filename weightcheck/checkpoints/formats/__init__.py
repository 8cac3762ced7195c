"""A reader for each kind of file. Each lists the tensors at once, and reads them on demand."""
