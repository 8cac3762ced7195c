"""Prints what becomes of the errors of Triton's compiler, which needs no GPU to raise them."""

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.errors import OutOfResources

from weightcheck.impls.adapters import adapter_for
from weightcheck.impls.failures import trouble_from


@triton.jit
def three(x_ptr):
    # Triton quotes these lines in its error. They are many, and they are long enough to fill the
    # space that a finding has for a message, as the lines of a real kernel are. They also speak of
    # running out of memory, and of a CUDA error, neither of which has anything to do with the fault
    # of this kernel. That fault is in the line below, whose block has a length that is not allowed,
    # and the reason for it stands at the very end of the message.
    tl.store(x_ptr + tl.arange(0, 3), 0)


@triton.jit
def calls_three(x_ptr):
    three(x_ptr)


def show(error):
    trouble = trouble_from(error, adapter_for("numpy"), "cuda:0")
    print(f"{trouble.kind}: {trouble.detail}")


if __name__ == "__main__":
    for kernel in (three, calls_three):
        try:
            triton.compile(ASTSource(kernel, {"x_ptr": "*fp32"}), GPUTarget("cuda", 90, 32))
        except triton.CompilationError as error:
            show(error)
    show(OutOfResources(2**18, 2**17, "shared memory"))
