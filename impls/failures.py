"""What an error from a target comes to."""

import re

from weightcheck.impls.adapters import Adapter
from weightcheck.impls.guard_bands import Overrun
from weightcheck.impls.interface import MISCALLED, Accident, Miscalled, Trouble
from weightcheck.impls.wrappers import WrongResult

MAX_DETAIL = 400  # characters of an error's message

# As torch, Triton, JAX and Paddle word them.
OUT_OF_MEMORY = r"out of memory|OUT_OF_MEMORY|RESOURCE_EXHAUSTED|STATUS_ALLOC_FAILED"
OUT_OF_HOST_MEMORY = r"(can't|cannot) allocate memory|not enough memory|bad_alloc|ResourceExhausted"
CUDA_ERROR = (
    r"CUDA (driver )?error|CUDA_ERROR_|Triton Error \[CUDA\]"
    r"|CU(BLAS|DNN)_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR|MAPPING_ERROR)"
)
# After its message, Paddle quotes the C++ condition that failed and where it stands.
PADDLES_ASSERTION = r"( \[Hint: Expected .*\])? \(at \S*paddle/\S+:\d+\)$"


def trouble_from(error: BaseException, adapter: Adapter, device: str) -> Trouble:
    if isinstance(error, SystemExit):
        return Trouble("exited", f"called sys.exit({error.code!r})"[:MAX_DETAIL])
    if isinstance(error, Overrun):
        return Trouble("overran", str(error))
    if isinstance(error, WrongResult):
        return Trouble("malformed", f"gave a wrong form: {error}"[:MAX_DETAIL])
    summary = summarize(error)
    on_gpu = device != "cpu" or re.search(r"CUDA|GPU", summary)
    if on_gpu and re.search(OUT_OF_MEMORY, summary, re.IGNORECASE):
        return Trouble("unsupported", f"the GPU is out of memory: {summary}")
    if isinstance(error, MemoryError) or re.search(
        f"{OUT_OF_MEMORY}|{OUT_OF_HOST_MEMORY}", summary, re.IGNORECASE
    ):
        return Accident("raised", f"ran out of memory ({summary})")
    if re.search(CUDA_ERROR, summary):  # every later call in this process would fail as well
        return Trouble("crashed", f"raised {summary}")
    if isinstance(error, NotImplementedError) or (
        isinstance(error, Exception) and adapter.lacks_kernel(error)
    ):
        return Trouble("unsupported", summary)
    if MISCALLED in getattr(error, "__notes__", ()):
        return Miscalled("raised", f"raised {summary} (in the expression that calls the target)")
    return Trouble("raised", f"raised {summary}")


def summarize(error: BaseException) -> str:
    try:
        text = " ".join(str(error).split())
    except Exception:  # a target's own exception class can be broken too
        text = ""
    text = re.sub(PADDLES_ASSERTION, "", text)
    text = text if len(text) <= MAX_DETAIL else text[:MAX_DETAIL] + "…"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
