"""Lists of arrays as parts of one tensor, and the order of a decay's arguments."""

from typing import Any


def spans(length: int, split: str) -> list[Any]:
    """Indices along the first axis: each row, or else a row and then runs of growing length."""
    if split == "rows":
        return list(range(length))
    return [slice(2**k - 1, 2 ** (k + 1) - 1) if k else 0 for k in range(length.bit_length())]


def on_parts_in_place(function: Any, kit: Any, x: Any, maxnorm: float, split: str) -> None:
    function([x[span] for span in spans(x.shape[0], split)], maxnorm)


def on_parts(function: Any, kit: Any, x: Any, maxnorm: float, split: str) -> Any:
    parts = [x[span] for span in spans(x.shape[0], split)]
    results = function(list(parts), maxnorm)
    if not isinstance(results, list | tuple):
        raise TypeError(f"the result is not a list: its type is {type(results).__name__}")
    if len(results) != len(parts):
        raise TypeError(f"the result has {len(results)} arrays, not {len(parts)}")
    for number, (part, result) in enumerate(zip(parts, results, strict=True)):
        if not isinstance(result, kit.array):
            raise TypeError(f"result {number} is not an array: its type is {type(result).__name__}")
        got, wanted = (f"{a.dtype} of shape {tuple(a.shape)}" for a in (result, part))
        if got != wanted:
            raise TypeError(f"result {number} is {got}, not {wanted}")
    return kit.join([y if y.ndim == x.ndim else y[None] for y in results]) if parts else x


def param_first(function: Any, kit: Any, grad: Any, param: Any, factor: float) -> Any:
    """Our first array is the one that in-place code writes into."""
    return function(param, grad, factor)
