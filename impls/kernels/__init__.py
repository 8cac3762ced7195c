"""Reference kernels for GPUs, in Triton and Pallas, and what it takes to audit anyone's kernels."""
