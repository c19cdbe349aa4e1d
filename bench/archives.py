"""The benchmark's data: float32 features of many scales, with 1% faults that are hard to tell apart."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

GROUP_ROWS = 125_000
ENCODINGS = {
    "snappy": {},  # pyarrow's default, with dictionaries
    "plain": {"compression": "none", "use_dictionary": False},
    "zstd": {"compression": "zstd", "use_dictionary": False},
}


def archive(folder: Path, rows: int, features: int, encoding: str) -> Path:
    """Writes the file unless it is there already. The values depend only on the shape."""
    path = folder / f"{rows}x{features}-{encoding}.parquet"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    scales, centres = 10 ** rng.uniform(-2, 2, features), rng.uniform(2, 6, features)
    schema = pa.schema([*((f"x{j}", pa.float32()) for j in range(features)), ("fault", pa.bool_())])
    draft = path.with_suffix(".tmp")
    with pq.ParquetWriter(draft, schema, **ENCODINGS[encoding]) as writer:
        for start in range(0, rows, GROUP_ROWS):
            fault = rng.random(min(GROUP_ROWS, rows - start)) < 0.01
            spread = np.where(fault, 1 + 2 / np.sqrt(features), 1).astype(np.float32)
            columns = [
                (rng.standard_normal(len(fault), np.float32) * spread + float(centre)) * float(scale)
                for scale, centre in zip(scales, centres, strict=True)
            ]
            writer.write_table(pa.table([*columns, fault], schema=schema))
    return draft.rename(path)


def scores(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    fault = rng.random(count) < 0.01
    return rng.standard_normal(count) + 2.5 * fault, fault
