"""Compiles every reference Triton kernel for sm_90, and prints the PTX of each as JSON.

The wrappers are called on CPU tensors, so each kernel is compiled with the arguments that it really
gets. This is a process of its own, since Triton either interprets or compiles from its import on.
"""

import json
import sys
from math import inf

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from weightcheck.impls.kernels import (
    triton_initializers,
    triton_normalization,
    triton_norms,
    triton_units,
)
from weightcheck.impls.kernels.triton_launches import watch_launches

compiled = []


def compile_instead(kernel, *arguments, grid, warmup, **keywords):
    named = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
    # As a launch does, this makes constants of None and of 1.
    constants = {
        p.name: x
        for p in kernel.params
        if (x := named[p.name]) is None or p.is_constexpr or (isinstance(x, int) and x == 1)
    }
    types = {n: "constexpr" if n in constants else mangle_type(named[n]) for n in kernel.arg_names}
    code = triton.compile(ASTSource(kernel, types, constants), target=GPUTarget("cuda", 90, 32)).asm
    name = f"{kernel.fn.__module__.rpartition('.')[2]}.{kernel.fn.__name__}"
    compiled.append({"kernel": name, "ptx": code["ptx"], "cubin": len(code["cubin"])})


def ones(dtype, *shape):
    return torch.ones(shape, dtype=dtype, requires_grad=True)


def launch_all(dtype, turn):
    triton_norms.weight_norm(ones(dtype, 2, 3000), ones(dtype, 2, 1), 0).sum().backward()
    triton_norms.renorm(ones(dtype, 3, 5), (1.5, inf, 1, 3)[turn], 1, 1).sum().backward()
    wide = torch.promote_types(dtype, torch.float32)
    weight, bias = ones(dtype, 100), ones(wide, 100)
    triton_normalization.layer_norm(ones(dtype, 3, 100), weight, bias, 1e-5).sum().backward()
    triton_normalization.rms_norm(ones(dtype, 3, 5), None, 1e-5).sum().backward()
    x, vectors = ones(dtype, 2, 3, 3, 4), [ones(wide, 4)] * 4
    r, relu, training = (x if turn % 2 == 0 else None), turn % 2 == 0, turn < 3
    triton_units.stage(x, vectors, r, relu, training=training)[0].sum().backward()
    (triton_initializers.normal, triton_initializers.uniform)[turn % 2](ones(dtype, 1000))


JITFunction.run = compile_instead
watch_launches("cuda")  # so that the arguments pass through the guard bands, as in an audit
for name in sys.argv[1:]:
    launch_all(getattr(torch, name), ("bfloat16", "float32", "float16", "float64").index(name))
print(json.dumps(compiled))
