"""A Triton kernel for weight norm, as its author would write it for a GPU. It has no backward pass.

Run this file to audit it. Then take the mask off the store, and run it again.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def normalize(v_ptr, g_ptr, w_ptr, length, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    v = tl.load(v_ptr + row * length + column, mask=column < length, other=0).to(tl.float32)
    w = v * tl.load(g_ptr + row).to(tl.float32) * tl.rsqrt(tl.sum(v * v))
    tl.store(w_ptr + row * length + column, w, mask=column < length)


def weight_norm(v, g, dim):
    assert v.is_cuda
    rows = (v[None] if dim is None else v.movedim(dim, 0)).contiguous()
    w, length = torch.empty_like(rows), rows[0].numel()
    normalize[(len(rows),)](rows, g.contiguous(), w, length, triton.next_power_of_2(length))
    return w[0] if dim is None else w.movedim(0, dim)


if __name__ == "__main__":
    import weightcheck

    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {"op": "weight_norm", "framework": "torch", "dtypes": ["float32"], "order": 0}
    report = weightcheck.audit(weight_norm, device=device, **options)
    print(report)
    raise SystemExit(not report.ok)
