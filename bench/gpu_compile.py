"""Compiles every GPU kernel for an H100, without needing one, and checks that none stores what it only sums.

It needs the cuda13 or cuda12 extra. It runs nothing, so it says nothing about speed.
"""

import sys
import time
from functools import partial

import jax
import numpy as np
from jax.experimental import topologies
from timing import print_table

from jaxeval.curves import on_device
from jaxeval.density import grouped
from jaxeval.density.blanks import _no_cell
from jaxeval.density.diagonal import _add_squares
from jaxeval.density.full import _add_products
from jaxeval.density.modes import _level, strips
from jaxeval.density.moments import _sums
from jaxeval.density.rows import tile_rows
from jaxeval.density.shaping import _shape
from jaxeval.density.tiles import GPU

H100 = """platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 } dnn_version_info { major: 9 }
gpu_device_info {
  cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: 85000000000 memory_bandwidth: 3350000000000 l2_cache_size: 52428800
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
}"""
ROWS = 50_000_000
#: A kernel that stored its terms would need eight bytes for each cell of a block.
MOST_SCRATCH = 2 * GPU.block_columns * ROWS
#: This one does store the cells that it gathers, and is only reported.
GATHERS = "fit by device"


def kernels(array):
    """Each kernel's name, function, arguments and static options."""
    scores, keys, classes, number = (array(np.float64), array(np.int64), array(np.int8), array(np.int64, ()))
    blocks = {
        "matrix": (array(np.float32, (ROWS, 256)), 256),
        "columns": ((array(np.float32),) * GPU.block_columns, GPU.block_columns),
    }
    for layout, (block, width) in blocks.items():
        for more in (False, True):
            table, pivot = array(np.float64, (5, width)), array(np.float64, (width,))
            score, fit = f"score, {layout}" + ", constants" * more, f"fit, {layout}" + ", holes" * more
            yield score, _add_squares, (scores, block, table), {"constants": more, "whole": GPU.whole}
            yield fit, _sums, (block, array(np.bool_), pivot), {"holes": more, "whole": GPU.whole}
        yield f"blank rows, {layout}", _no_cell, (block, array(np.bool_, (width,))), {}
    tile, cuts = array(np.float32, (tile_rows(ROWS, 256, GPU), 256)), strips(256)
    vector, parts = array(np.float64, (256,)), [array(np.float64, (stop, stop - start)) for start, stop in cuts]
    totals = [array(np.float64, (64,))] * len(cuts) + [array(np.float64, (64, 64))] * 10
    level = (tile, array(np.float64, (5, 256)), vector, parts, array(np.float64, ()))
    yield "score a tile, full", _level, level, {"constants": True, "whole": GPU.whole}
    yield "fit a tile, full", _add_products, (totals, tile, array(np.bool_, tile.shape[:1]), vector), {}
    table, season = array(np.float64, (9, 100)), array(np.float64, (48, 256))
    shaping = (tile, array(np.int64, (100,)), array(np.int64, (256,)), table, season)
    program = {"program": (1, 255, (("/", "1", "2"),)), "powers": True, "whole": GPU.whole}
    yield "transform a tile and take off its season", _shape, shaping, program
    (columns, width), short = blocks["columns"], partial(array, shape=(grouped.LONGEST_TILE,))
    tables = array(np.float64, (5, width, 1000)), (array(np.float64, (width, 48_000)), short(np.int32))
    scoring = short(np.float64), (short(np.float32),) * width, short(np.int32), *tables
    yield "score a tile by device and slot", grouped._add_squares, scoring, {"constants": True}
    slots = array(np.int32, (ROWS // 64,))
    gathered = columns, array(np.int32, (ROWS // 64, 64)), slots, slots, array(np.float64, (width, 1024))
    yield GATHERS, grouped._sums, gathered, {"holes": True}
    yield "append", on_device._append, (keys, classes, scores, classes, number, number), {}
    yield "count", on_device._count, (classes,), {}
    yield "sort", on_device._sorted, (keys, classes, number), {}
    yield "search", on_device._search, (keys, array(np.float64, (on_device._LONG,)), number), {}


def main():
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.devices()  # Loads the CUDA plugin.
    cards = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1").devices
    card = jax.NamedSharding(jax.sharding.Mesh(cards, ["card"]), jax.P())

    def array(dtype, shape=(ROWS,)):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=card)

    rows, scratches = [], []
    for name, kernel, arguments, options in kernels(array):
        start = time.perf_counter()
        scratches.append(kernel.lower(*arguments, **options).compile().memory_analysis().temp_size_in_bytes)
        rows.append([name, f"{scratches[-1] / 1e6:,.0f}", f"{time.perf_counter() - start:.1f}"])
    print_table(f"JAX {jax.__version__}, {ROWS:,} rows", ["kernel", "scratch MB", "seconds to compile"], rows)
    return any(size > MOST_SCRATCH for (name, *_), size in zip(rows, scratches, strict=True) if name != GATHERS)


if __name__ == "__main__":
    sys.exit(main())
