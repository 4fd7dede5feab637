"""The innermost step of the compiled search: the products of a few items with a panel of query vectors.

Numba's vectoriser will not keep a tile of sums in registers, so the loop is written in LLVM's vector types.
Each lane is a query and an item's numbers are broadcast, so items are read as they are stored, at any width.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Two registers for each of six items hide the latency of a multiply-add, and fit AVX2's sixteen registers.
ROWS = 6
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16
_TILES_AHEAD = 3  # prefetched

_FLOAT, _INT32 = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)


@intrinsic
def tile(_: Any, items: Any, first: Any, stop: Any, panel: Any, floors: Any, products: Any, hits: Any) -> Any:
    """Whether any product of `items[first : first + ROWS]` with a column of `panel` is above its floor, or NaN.

    `panel` is [width, LANES] and `floors` [LANES]. Fills `products`, [ROWS, LANES], and `hits`, [ROWS], which has a
    bit for each such lane. Rows from `stop` on repeat the first. All arrays are contiguous.
    """
    return types.boolean(items, types.intp, types.intp, panel, floors, products, hits), _emit_tile


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    first, stop = arguments[1:3]
    items, panel, floors, products, hits = (
        context.make_array(signature.args[place])(context, builder, arguments[place]) for place in (0, 3, 4, 5, 6)
    )
    index, width = first.type, builder.extract_value(items.shape, 1)

    def item(row: Any) -> Any:
        return builder.gep(items.data, [builder.mul(row, width)])

    def vector(array: Any, row: Any) -> Any:
        return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [row])

    rows = [builder.add(first, index(row)) for row in range(ROWS)]
    starts = [item(builder.select(builder.icmp_signed("<", row, stop), row, first)) for row in rows]
    ahead = item(builder.add(first, index(_TILES_AHEAD * ROWS)))
    sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in rows]
    with cgutils.for_range(builder, width) as loop:
        _prefetch(builder, builder.gep(ahead, [builder.mul(loop.index, index(ROWS))]))
        lanes = builder.load(vector(panel, loop.index), align=4)
        for start, total in zip(starts, sums, strict=True):
            number = _broadcast(builder, builder.load(builder.gep(start, [loop.index])))
            product = builder.fmul(number, lanes, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)

    floor, any_hits = builder.load(vector(floors, index(0)), align=4), index(0)
    for row, total in enumerate(map(builder.load, sums)):
        bits = builder.zext(builder.bitcast(builder.fcmp_unordered(">", total, floor), ir.IntType(LANES)), index)
        builder.store(total, vector(products, index(row)), align=4)
        builder.store(bits, builder.gep(hits.data, [index(row)]))
        any_hits = builder.or_(any_hits, bits)
    return builder.icmp_unsigned("!=", any_hits, index(0))


def _broadcast(builder: Any, number: Any) -> Any:
    one_lane = builder.insert_element(_VECTOR(ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(one_lane, one_lane, ir.VectorType(_INT32, LANES)(None))


def _prefetch(builder: Any, address: Any) -> None:
    """Never faults, so it may point past the array."""
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
    for_reading, in_every_cache, as_data = _INT32(0), _INT32(3), _INT32(1)
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [address, for_reading, in_every_cache, as_data])
