"""Sound wrappers and constraints in NumPy, from which faulty and correct ones derive."""

import numpy as np


def other_axes(rank, dim):
    kept = None if dim is None else range(rank)[dim]
    return tuple(axis for axis in range(rank) if axis != kept)


class Plain:
    """On NumPy's dict of arrays, with the dim kept beside g and v."""

    def wrap(self, layer, name, dim):
        v = layer[name]
        g = self.norm(v, dim).astype(v.dtype)
        del layer[name]
        layer.update({f"{name}_g": g, f"{name}_v": v, f"{name}_dim": dim})

    def norm(self, v, dim):
        return np.sqrt((v.astype(float) ** 2).sum(other_axes(v.ndim, dim), keepdims=True))

    def weight(self, layer, name):
        if name in layer:
            return layer[name]
        g, v, dim = (layer[f"{name}_{part}"] for part in ("g", "v", "dim"))
        return (g.astype(float) * v.astype(float) / self.norm(v, dim)).astype(v.dtype)

    def remove(self, layer, name):
        weight = self.weight(layer, name)
        del layer[f"{name}_g"], layer[f"{name}_v"], layer[f"{name}_dim"]
        layer[name] = weight


def limited(x, maxnorm, dim=0, p=2, eps=0):
    """Renorm of a NumPy array."""
    if maxnorm < 0:
        raise ValueError("maxnorm is negative")
    wide, axes = np.abs(x.astype(float)), other_axes(x.ndim, dim)
    if p == np.inf:
        norms = wide.max(axes, keepdims=True)
    else:
        norms = (wide**p).sum(axes, keepdims=True) ** (1 / p)
    scaled = (x.astype(float) * maxnorm / (norms + eps)).astype(x.dtype)
    return np.where(norms > maxnorm, scaled, x)


def with_weights(model):
    return [m for m in model if m.get("weight") is not None and m["kind"] != "batch_norm"]


def limit_all(modules, maxnorm=2, last_maxnorm=0.5, **options):
    for module in modules:
        limit = last_maxnorm if module is modules[-1] else maxnorm
        module["weight"][...] = limited(module["weight"], limit, **options)
