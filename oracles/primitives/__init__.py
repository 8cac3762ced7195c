"""The steps that formulas are made of. Each is one `Primitive` record, on rows of slices."""
