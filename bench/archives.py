"""The benchmark's data: features of many scales, with faults that are hard to tell apart."""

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
#: From a column of about unit variance, and a scale.
VALUES = {
    "float32": lambda z, scale: z * scale,
    "float64": lambda z, scale: z.astype(np.float64) * scale,
    "counters": lambda z, scale: (z * (1000 * scale) + 1e6).astype(np.int64),
    "rounded": lambda z, scale: np.round(z.astype(np.float64) * 3, 1),
}


def _rewritten(source, path, writer):
    """With that library's defaults."""
    if writer == "polars":
        import polars as pl

        pl.scan_parquet(source).sink_parquet(path)
    else:
        import duckdb

        duckdb.connect().execute("SET enable_progress_bar = false").read_parquet(str(source)).write_parquet(str(path))


def archive(folder: Path, rows: int, features: int, encoding: str, values="float32", faults=0.01) -> Path:
    """Writes the file unless it is there already. `encoding` may also be `polars` or `duckdb`."""
    unusual = "" if (values, faults) == ("float32", 0.01) else f"-{values}-{faults}"
    path = folder / f"{rows}x{features}-{encoding}{unusual}.parquet"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    if encoding not in ENCODINGS:
        _rewritten(archive(folder, rows, features, "plain", values, faults), draft, encoding)
        return draft.rename(path)
    rng, writer = np.random.default_rng(0), None
    scales, centres = 10 ** rng.uniform(-2, 2, features), rng.uniform(2, 6, features)
    for start in range(0, rows, GROUP_ROWS):
        fault = rng.random(min(GROUP_ROWS, rows - start)) < faults
        spread = np.where(fault, 1 + 2 / np.sqrt(features), 1).astype(np.float32)
        columns = {
            f"x{j}": VALUES[values](rng.standard_normal(len(fault), np.float32) * spread + float(centre), float(scale))
            for j, (scale, centre) in enumerate(zip(scales, centres, strict=True))
        }
        table = pa.table(columns | {"fault": fault})
        writer = writer or pq.ParquetWriter(draft, table.schema, **ENCODINGS[encoding])
        writer.write_table(table)
    writer.close()
    return draft.rename(path)


def extended(source: Path, path: Path, encoding: str, more) -> Path:
    """The source with the columns that `more` gives for some row numbers, unless it is there already."""
    if not path.exists():
        file, writer, start = pq.ParquetFile(source), None, 0
        for number in range(file.num_row_groups):
            table = file.read_row_group(number)
            for name, column in more(np.arange(start, start := start + len(table))).items():
                table = table.append_column(name, column)
            writer = writer or pq.ParquetWriter(path.with_suffix(".tmp"), table.schema, **ENCODINGS[encoding])
            writer.write_table(table)
        writer.close()
        path.with_suffix(".tmp").rename(path)
    return path


def scores(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    fault = rng.random(count) < 0.01
    return rng.standard_normal(count) + 2.5 * fault, fault
