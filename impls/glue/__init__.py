"""Glue, for operations whose arguments or results are more than single arrays.

`glue(function, kit, *arrays, *parameters)` arranges the arguments, calls the target, and returns
one array, or a list of them for a call with `several`. It raises TypeError if the result is
arranged wrongly. Parameters must be hashable.

Glue serves every framework, and is differentiated with the target. `kit` has the framework's
`array` type, `frozen(x)` without a gradient, `join(vectors)` and `permute(x, axes)`. Standalone
scripts quote glue, so it may use only NumPy and the standard library.
"""
