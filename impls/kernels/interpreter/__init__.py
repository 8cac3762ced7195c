"""Runs Triton kernels without a GPU.

Triton's own compiler turns a kernel into its IR, so the language means here what it means on a GPU.
NumPy then runs that IR for many programs at once. What it cannot run raises NotImplementedError.

Standalone scripts quote these modules into one scope, so their names must not clash with others.
"""
