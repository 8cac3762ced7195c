"""The inputs of a diligent test by hand: small normal arrays, and a few values of each parameter.

Each generator yields (arguments, keywords). `normal(*shape)` gives an array of the dtype under
test, and `wide` one of the dtype of batch norm's vectors.
"""

from itertools import product
from math import inf

SHAPES = ((8, 16), (4, 3, 5))
LAYOUTS = ("NHWC", "NCHW")
USUAL = {"momentum": 0.9, "eps": 1e-5}


def weight_norm(normal, wide):
    for shape, dim in product(SHAPES, (0, 1, -1, None)):
        kept = [dim is not None and axis == dim % len(shape) for axis in range(len(shape))]
        gain_shape = (side if keep else 1 for side, keep in zip(shape, kept, strict=True))
        yield (normal(*shape), normal(*gain_shape), dim), {}


def renorm(normal, wide):
    for shape, p, (dim, maxnorm) in product(SHAPES, (1.0, 2.0, 3.0, inf), ((0, 4.0), (-1, 1.0))):
        yield (normal(*shape), p, dim, maxnorm), {}


def constrain_l2_norm(normal, wide):
    for shape in (*SHAPES, (32,)):
        yield (normal(*shape), 4.0), {}


def clip_global_norm(normal, wide):
    for maxnorm in (1.0, 100.0):
        yield ([normal(*shape) for shape in SHAPES], maxnorm), {}


def clip_values(normal, wide):
    for shape in SHAPES:
        yield (normal(*shape), -0.5, 0.7), {}


def mask_values(normal, wide):
    for shape in SHAPES:
        x = normal(*shape)
        yield (x, (normal(*shape) > 0).astype(x.dtype)), {}


def decay(normal, wide):
    for shape, factor in zip(SHAPES, (0.1, 1e-4), strict=True):
        yield (normal(*shape), normal(*shape), factor), {}


def _image(normal, layout, count, height, width, channels):
    sides = (height, width, channels) if layout == "NHWC" else (channels, height, width)
    return normal(count, *sides)


def _vectors(wide, channels):
    return wide(channels), wide(channels), wide(channels), abs(wide(channels)) + 0.5


def batch_norm(normal, wide):
    for layout, training in product(LAYOUTS, (True, False)):
        arguments = _image(normal, layout, 4, 5, 6, 3), *_vectors(wide, 3)
        yield arguments, USUAL | {"layout": layout, "training": training}


def resnet_unit(normal, wide):
    forms = ((3, 1, None), (1, 1, "added"), (3, 2, "shortcut"))
    for layout, training, (k, stride, residual) in product(LAYOUTS, (True, False), forms):
        x = _image(normal, layout, 2, 6, 8, 3)
        main = _image(normal, layout, 4, k, k, 3), *_vectors(wide, 4)
        z = _image(normal, layout, 2, 6, 8, 4) if residual else None
        shortcut = _image(normal, layout, 4, 1, 1, 4), *_vectors(wide, 4)
        keywords = {"stride": stride, "stride_z": stride, "layout": layout, "training": training}
        yield (x, main, z, shortcut if residual == "shortcut" else None), USUAL | keywords


def fold_batch_norm(normal, wide):
    for biased, transposed, groups in product((False, True), (False, True), (1, 2)):
        arguments = normal(4, 4 // groups, 3, 3), normal(4) if biased else None, *_vectors(wide, 4)
        yield arguments, {"eps": 1e-5, "groups": groups, "transposed": transposed}


FORMULAS = {
    "weight_norm": weight_norm,
    "renorm": renorm,
    "constrain_l2_norm": constrain_l2_norm,
    "clip_global_norm": clip_global_norm,
    "clip_values": clip_values,
    "mask_values": mask_values,
    "l1_decay": decay,
    "l2_decay": decay,
    "batch_norm": batch_norm,
    "resnet_unit": resnet_unit,
    "fold_batch_norm": fold_batch_norm,
}

WEIGHTS = ((40, 60), (16, 20, 3, 3))
_GAINS = ({"gain": 1.0}, {"gain": 2.0})
_RECTIFIERS = (
    {"a": 0.0, "mode": "fan_in", "nonlinearity": "relu"},
    {"a": 0.2, "mode": "fan_out", "nonlinearity": "leaky_relu"},
)
INITIALIZERS = {
    "constant": ({"val": 0.3},),
    "uniform": ({"a": 0.0, "b": 1.0}, {"a": -3.0, "b": 2.0}),
    "normal": ({"mean": 0.0, "std": 1.0}, {"mean": -2.0, "std": 0.5}),
    "trunc_normal": (
        {"mean": 0.0, "std": 1.0, "a": -2.0, "b": 2.0},
        {"mean": 0.5, "std": 2.0, "a": -1.0, "b": 3.0},
    ),
    "xavier_uniform": _GAINS,
    "xavier_normal": _GAINS,
    "kaiming_uniform": _RECTIFIERS,
    "kaiming_normal": _RECTIFIERS,
    "orthogonal": _GAINS,
}
