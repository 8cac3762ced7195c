import weightcheck


@weightcheck.operation(weight="column", eps=[1e-6, 1e-5])
def rms_norm(x, weight, eps):
    return weight * x / ((x * x).mean() + eps).sqrt()
