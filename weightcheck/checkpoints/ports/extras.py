"""Tensors that need no partner, and why."""

import re
from collections.abc import Container, Sequence
from contextlib import suppress

import numpy as np

from weightcheck.checkpoints.formats.frozen_scripts import AGAIN, UNNAMED
from weightcheck.checkpoints.ports.names import without_numbers
from weightcheck.checkpoints.ports.records import Status
from weightcheck.checkpoints.ports.signatures import Signatures
from weightcheck.checkpoints.ports.weights import GATE, ROLE_OF, Layer, Weight
from weightcheck.checkpoints.tensors import Unreadable, is_constant
from weightcheck.oracles.formats import Array

# What training leaves in a file, and no model computes with
OF_TRAINING = re.compile(
    r"(^|[./])(\w*(rng|random)_states?($|[./])"
    r"|(optim(izer)?s?(_states?|_weights)?(_dict)?|opt_state)[./](?!(weight|bias|kernel)$))"
    r"|^(callbacks|loops|(lr_)?schedulers?|hyper_parameters)\."
)
# These could also be a model's own.
MAY_BE_OF_TRAINING = re.compile(r"\w*loss(es)?|(global_)?step|epoch|iteration|rng|lr|best_\w+")
NUMPY_RANDOM_STATE = ("uint32", (624,))
# A head shares its embedding's table, and Paddle saves an RNN's weights again in its cells.
MAY_BE_TIED = re.compile(r"emb|wte|shared|(lm_|\b)head|predictions|\.cell")


def is_of_training(weight: Weight, other_file: Container[str]) -> bool:
    dtype = weight.tensor.dtype
    if weight.leaf == "num_batches_tracked":  # without a momentum, torch computes with it
        return weight.name not in other_file
    if MAY_BE_OF_TRAINING.fullmatch(weight.name):
        return weight.name not in other_file or "int" in dtype
    return bool(OF_TRAINING.search(weight.name)) or (dtype, weight.shape) == NUMPY_RANDOM_STATE


def excuse(
    weight: Weight, layer: Layer, compared: Sequence[Weight], signatures: Signatures
) -> tuple[Status, str]:
    """For a weight that has found no partner, while others of its file have."""
    if AGAIN.match(weight.name):
        return "set aside", "a frozen script calls its layer again"
    if UNNAMED.fullmatch(weight.name):
        if not weight.shape or "float" not in weight.tensor.dtype:
            return "set aside", "a number or an index in a frozen script's code"
        return "ambiguous", "it needs no partner only if the original's code computes it"
    is_bias = len(weight.shape) == 1 if weight.leaf == GATE else ROLE_OF.get(weight.leaf) == "bias"
    with suppress(Unreadable):
        if is_bias and layer.main in compared and not _values(weight).any():
            return "set aside", "all zero, which is the same as no bias"
        if twin := _tied_to(weight, compared, signatures):
            if MAY_BE_TIED.search(f"{twin.name} {weight.name}"):
                return "set aside", f"tied to {twin.name}"
            return "ambiguous", f"it needs no partner only if it is tied to {twin.name}, its equal"
    return "unpaired", ""


def _tied_to(weight: Weight, others: Sequence[Weight], signatures: Signatures) -> Weight | None:
    """Constants are equal by chance, and so are layers that were cloned from one."""
    series = without_numbers(weight.name)
    alike = [w for w in others if w.shape == weight.shape and without_numbers(w.name) != series]
    alike = [w for w in alike if signatures.distance(w, weight) < 1e-9]
    if alike and not weight.g and not is_constant(values := _values(weight)):
        return next((w for w in alike if np.array_equal(_values(w), values)), None)
    return None


def _values(weight: Weight) -> Array:
    return weight.readings()[0].effective
