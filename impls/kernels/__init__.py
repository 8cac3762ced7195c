"""Reference kernels for GPUs, in Triton and Pallas."""
