"""What an error from a target comes to."""

import re

from weightcheck.impls.adapters import Adapter
from weightcheck.impls.guard_bands import Overrun
from weightcheck.impls.interface import MISCALLED, Accident, Miscalled, Trouble
from weightcheck.impls.wrappers import WrongResult

MAX_DETAIL = 400  # characters of an error's message

# As torch, Triton, JAX and Paddle word them. RESOURCE_EXHAUSTED alone is not among them: XLA says
# it too of a kernel that needs more shared memory or registers than the GPU has, which is a fault.
OUT_OF_MEMORY = (
    r"out of memory|OUT_OF_MEMORY|STATUS_ALLOC_FAILED|ALLOCATION_FAILED"
    r"|RESOURCE_EXHAUSTED.*(failed|unable) to allocate"
)
OUT_OF_HOST_MEMORY = r"(can't|cannot) allocate memory|not enough memory|bad_alloc|ResourceExhausted"
CUDA_ERROR = (
    r"CUDA (driver )?error|CUDA_ERROR_|Triton Error \[CUDA\]"
    r"|CU(BLAS|DNN|SOLVER)_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR|MAPPING_ERROR)"
)
# After its message, Paddle quotes the C++ condition that failed and where it stands.
PADDLES_ASSERTION = r"( \[Hint: Expected .*\])? \(at \S*paddle/\S+:\d+\)$"
TORCHS_ADVICE = r" Set TORCHDYNAMO_VERBOSE=1 .*"
# Before its reason, Triton quotes up to twelve lines of the kernel, and points into the last.
TRITONS_EXCERPT = r"(at \d+:\d+:)\n(?:.*\n){0,11}? *(.*)\n *\^$"


def trouble_from(error: BaseException, adapter: Adapter, device: str) -> Trouble:
    if isinstance(error, SystemExit):
        return Trouble("exited", f"called sys.exit({error.code!r})"[:MAX_DETAIL])
    if isinstance(error, Overrun):
        return Trouble("overran", str(error))
    if isinstance(error, WrongResult):
        return Trouble("malformed", f"gave a wrong form: {error}"[:MAX_DETAIL])
    summary, text = summarize(error), _in_full(error)
    if found := re.search(r"calling callback: .* Overrun: (.*)", text):  # as XLA passes it on
        return Trouble("overran", found[1])
    on_gpu = device != "cpu" or re.search(r"CUDA|GPU", text)
    if on_gpu and re.search(OUT_OF_MEMORY, text, re.IGNORECASE):
        return Trouble("unsupported", f"the GPU is out of memory: {summary}")
    if _lacks_memory(error):
        return Accident("raised", f"ran out of memory ({summary})")
    if re.search(CUDA_ERROR, text):  # every later call in this process would fail as well
        return Trouble("crashed", f"raised {summary}")
    if isinstance(error, NotImplementedError) or (
        isinstance(error, Exception) and adapter.lacks_kernel(error)
    ):
        return Trouble("unsupported", summary)
    if MISCALLED in getattr(error, "__notes__", ()):
        return Miscalled("raised", f"raised {summary} (in the expression that calls the target)")
    return Trouble("raised", f"raised {summary}")


def is_beyond_the_call(error: BaseException) -> bool:
    """Memory has run out, or the GPU's context is broken. Neither is a way to refuse an input."""
    return _lacks_memory(error) or bool(re.search(CUDA_ERROR, _in_full(error)))


def _lacks_memory(error: BaseException) -> bool:
    signs = f"{OUT_OF_MEMORY}|{OUT_OF_HOST_MEMORY}"
    return isinstance(error, MemoryError) or bool(re.search(signs, _in_full(error), re.IGNORECASE))


def summarize(error: BaseException) -> str:
    """A long message keeps both ends, since a compiler's reason comes last."""
    name, colon, text = _in_full(error).partition(": ")
    if len(text) > MAX_DETAIL:
        text = f"{text[: MAX_DETAIL // 2]}…{text[-MAX_DETAIL // 2 :]}"
    return name + colon + text


def _in_full(error: BaseException) -> str:
    try:
        text = re.sub(TRITONS_EXCERPT, r"\1 `\2`", str(error), flags=re.MULTILINE)
    except Exception:  # a target's own exception class can be broken too
        text = ""
    # Of a fault in a function that the kernel calls, Triton's error shows only the call.
    if getattr(error, "error_message", "") is None and error.__cause__:
        text += f" {_in_full(error.__cause__)}"
    text = re.sub(f"{PADDLES_ASSERTION}|{TORCHS_ADVICE}", "", " ".join(text.split()))
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
