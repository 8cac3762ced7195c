"""The operations of this folder."""

from weightcheck.properties.operation import Operation
from weightcheck.properties.stateful.embedding import EmbeddingMaxNorm
from weightcheck.properties.stateful.freeze import Freeze
from weightcheck.properties.stateful.lifecycle import WeightNormLayer
from weightcheck.properties.stateful.module import MaxNormModule
from weightcheck.properties.stateful.spectral import SpectralNormLayer
from weightcheck.properties.stateful.whole_model import MaxNormModel

OPERATIONS: tuple[Operation, ...] = (
    WeightNormLayer(),
    SpectralNormLayer(),
    MaxNormModel(),
    MaxNormModule(),
    EmbeddingMaxNorm(),
    Freeze(),
)
