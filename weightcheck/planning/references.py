"""From `--reference` and `--inputs` to an operation."""

import os
from functools import lru_cache
from typing import Any

from weightcheck.errors import UsageError
from weightcheck.processes.sending import pickled
from weightcheck.processes.tracer import Remote, Request
from weightcheck.properties.traced.operation import Traced


def operation_of(reference: Any, inputs: Any) -> Traced:
    """Each is a source such as "file.py:function", or the very thing."""
    sources = {k: x for k, x in {"reference": reference, "inputs": inputs}.items() if x is not None}
    for key, source in sources.items():
        if isinstance(source, str) and not all(source.rpartition(":")):
            raise UsageError(f"--{key} takes file.py:name or module:name, not {source!r}")
    if not (isinstance(reference, str) or callable(reference)):
        raise UsageError(f"the reference must be a function or a module, not {reference!r}")
    if all(isinstance(source, str) for source in sources.values()):
        files = (source.rpartition(":")[0] for source in sources.values())
        stamps = tuple(os.stat(file).st_mtime_ns for file in files if os.path.isfile(file))
        return _from_sources(tuple(sources.items()), os.getcwd(), stamps)
    sent = (
        x if x is None or isinstance(x, str) else pickled(x, "the reference")
        for x in (reference, inputs)
    )
    remote = Remote(Request(*sent))  # type: ignore[arg-type]
    return Traced(remote.outline, remote.graph)


@lru_cache(maxsize=4)
def _from_sources(sources: tuple[tuple[str, str], ...], *_: object) -> Traced:
    """It is traced again only once a file has changed."""
    named = dict(sources)
    remote = Remote(Request(named["reference"], named.get("inputs")))
    return Traced(remote.outline, remote.graph, named)
