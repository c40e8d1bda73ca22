"""Handing a kernel the arrays of many images at once, as a table of their addresses.

Numba's own lists take longer to fill than a small pair takes to match, and count references across threads.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

_WORDS = 4  # for each array: its address, and up to three lengths


class Pinned(NamedTuple):
    arrays: tuple[np.ndarray, ...]
    places: bytes


def pin(*arrays: np.ndarray) -> Pinned:
    """One image's arrays. They are made read-only, since kernels are compiled once per kind of array."""
    views, words = [np.ascontiguousarray(array).view() for array in arrays], []
    for view in views:
        view.flags.writeable = False
        words += [view.ctypes.data, *view.shape, 0, 0][:_WORDS]
    return Pinned(tuple(views), struct.pack(f"{len(words)}N", *words))


def as_table(images: Sequence[Pinned]) -> tuple:
    """For `arrays_of`. All must have the first one's types, and the caller keeps them while a kernel runs."""
    return images[0].arrays, np.frombuffer(b"".join([image.places for image in images]), np.intp)


@intrinsic
def arrays_of(_: Any, table: Any, image: Any) -> tuple:
    """The tuple of arrays that was pinned for a row of the table."""
    kinds = table[0]

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def constant(value: int) -> Any:
            return context.get_constant(types.intp, value)

        places = context.make_array(table[1])(context, builder, builder.extract_value(values[0], 1)).data
        row, arrays = builder.gep(places, [builder.mul(values[1], constant(_WORDS * len(kinds)))]), []
        for slot, kind in enumerate(kinds):
            words = (builder.gep(row, [constant(_WORDS * slot + k)]) for k in range(1 + kind.ndim))
            address, *shape = map(builder.load, words)
            strides = [constant(kind.dtype.bitwidth // 8)]
            for length in shape[:0:-1]:
                strides.insert(0, builder.mul(strides[0], length))
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(address, array.data.type)
            context.populate_array(
                array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
            )
            arrays.append(array._getvalue())
        return context.make_tuple(builder, kinds, arrays)

    return kinds(table, types.intp), generate
