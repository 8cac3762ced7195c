"""Values as Python source."""

import re
from typing import Any

import numpy as np

from weightcheck.report.storage import PLAIN_UP_TO, pack


def literal(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return re.sub(r"\b(inf|nan)\b(?!')", r"np.\1", repr(value))
    dtype = value.dtype.name
    if value.size > PLAIN_UP_TO:
        return f"unpack({pack(value)!r}, {dtype!r}, {value.shape})"
    if value.size == 0:
        return f"np.zeros({value.shape}, {dtype!r})"
    return f"np.array({literal(value.astype(float).tolist())}, {dtype!r})"
