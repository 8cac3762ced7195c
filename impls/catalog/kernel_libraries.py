"""Libraries of Triton kernels. No extra brings them, so a binding says how to install its own."""

from collections.abc import Iterator

from weightcheck.impls.interface import Target

NORMS = ("rms_norm", "layer_norm", "add_rms_norm", "group_norm")
WIDEST_IN_LIGER = (("max_length", "65536"),)  # it says so when it refuses a longer row


def _of(library: str, usual: str, *functions: str) -> Iterator[Target]:
    for function in functions:
        op = "group_norm" if function == "instance_norm" else function
        source = f"weightcheck.impls.kernels.{library}:{function}"
        domain = WIDEST_IN_LIGER if library == "liger" and op != "group_norm" else ()
        convention = "textbook" if op == "weight_norm" else usual  # its dim −1 is the last axis
        yield Target(f"{library}/{function}", op, "torch", source, convention, domain=domain)


TARGETS = (
    *_of("liger", "liger", *NORMS),
    *_of(
        "flaggems",
        "torch",
        *NORMS,
        "instance_norm",
        "batch_norm",
        "weight_norm",
        "uniform",
        "normal",
    ),
)
