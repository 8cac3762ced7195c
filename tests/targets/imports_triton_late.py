"""A wrapper that imports its kernel when it is first called."""


def weight_norm(v, g, dim):
    import triton_kernels

    return triton_kernels.weight_norm(v, g, dim)
