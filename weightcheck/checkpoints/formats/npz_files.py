"""NumPy's archives, which MLX writes too."""

from collections.abc import Iterator
from functools import partial
from zipfile import ZipFile

from numpy.lib import format as npy

from weightcheck.checkpoints.formats import pickles
from weightcheck.checkpoints.tensors import TEXT, Tensor, from_numpy
from weightcheck.oracles.formats import Array


def tensors(archive: ZipFile) -> Iterator[Tensor]:
    def read(member: str) -> Array:
        with archive.open(member) as file:
            return npy.read_array(file, allow_pickle=False)

    for member in archive.namelist():
        with archive.open(member) as file:
            is_first = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = header(file)
            name = member.removesuffix(".npy")
            if dtype.kind == "O":  # such as a dict, which NumPy pickles
                yield from pickles.tensors({name: pickles.load(file)}, None)
            elif dtype.kind not in TEXT:
                yield from_numpy(name, dtype, shape, partial(read, member))
