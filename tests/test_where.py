"""`--where` keeps the rows that pandas keeps, and reads no more than it must."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.archive.archive import open_archive
from jaxeval.archive.tasks import plan


@pytest.fixture(scope="module")
def frame():
    rng, count = np.random.default_rng(0), 600
    return pd.DataFrame(
        {
            "n": np.arange(count),
            "host": np.repeat(["007", "7", "omi-1"], count // 3),
            "month": np.tile(np.repeat(["3", "10"], 100), 3),
            "time": pd.date_range("2026-02-20", periods=count, freq="2h", unit="ns"),
            "local": pd.date_range("2026-02-20", periods=count, freq="2h", tz="Asia/Tokyo", unit="s"),
            "cpu load": np.where(rng.random(count) < 0.1, np.nan, rng.integers(10, size=count) / 10).astype("f4"),
            "big": 2**62 + np.arange(count),
            "note": pd.array(rng.choice(["it's", "a b", None], count), "string"),
            "fault": rng.random(count) < 0.2,
        }
    ).assign(day=lambda each: each.time.dt.date, text=lambda each: each.time.astype(str))


@pytest.fixture(scope="module")
def stored(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("where")
    frame.to_parquet(folder / "hive", partition_cols=["host", "month"], row_group_size=30, index=False)
    frame.to_feather(folder / "a.feather", chunksize=70)
    return folder


CASES = {
    "time >= '2026-03-01'": lambda f: f.time >= "2026-03-01",
    "Time >= 2026-03-01 AND time < 2026/3/9 06:00": lambda f: (f.time >= "2026-03-01") & (f.time < "2026-03-09 06:00"),
    "time between 2026-03-01T02:00 and timestamp '2026-03-02'": lambda f: f.time.between(
        "2026-03-01 02:00", "2026-03-02"
    ),
    "local < 2026-03-01": lambda f: f.local < "2026-03-01",
    "local <= 2026-03-01T01:00Z": lambda f: f.local <= "2026-03-01T01:00Z",
    "day = 2026-03-01": lambda f: f.time.dt.floor("D") == "2026-03-01",
    "text > 2026-03-01T02:00": lambda f: f.time > "2026-03-01 02:00",
    "host=007": lambda f: f.host == "007",
    "host = omi-1 or n<3": lambda f: (f.host == "omi-1") | (f.n < 3),
    "host in ('7', \"omi-1\") && not fault": lambda f: (f.host != "007") & ~f.fault,
    "host not in [7,007]": lambda f: f.host == "omi-1",
    "host like 'omi%' and fault = true": lambda f: (f.host == "omi-1") & f.fault,
    "month >= 4": lambda f: f.month == "10",
    "cpu load <= 0.1": lambda f: f["cpu load"] < 0.15,
    "not (`cpu load` = 0.3 or n > 500.5)": lambda f: (abs(f["cpu load"] - 0.3) > 0.01) & (f.n <= 500),
    '"cpu load" is null': lambda f: f["cpu load"].isna(),
    f"big in ({2**62 + 1}, 0.5)": lambda f: f.n == 1,
    "note <> 'it''s'": lambda f: (f.note == "a b").fillna(False),
    "note is not null and n != 4": lambda f: f.note.notna() & (f.n != 4),
}


@pytest.mark.parametrize("where", CASES)
def test_it_keeps_what_pandas_keeps(where, frame, stored, small_tasks):
    expected = frame.n[CASES[where](frame)].tolist()
    for data in (stored / "hive", stored / "a.feather", frame, pl.from_pandas(frame)):
        archive, _ = open_archive(data, where=where)
        tasks = plan(archive, 1, 2)
        found = [task.numbers("n") for task in tasks]
        assert [len(each) for each in found] == [task.rows for task in tasks]
        assert (sorted(np.concatenate(found)), archive.rows) == (expected, len(expected))


@pytest.mark.parametrize("anywhere", ["cpu", "simulated-gpu", "processes-cpu"], indirect=True)
def test_jobs_give_what_the_kept_rows_give(windows, write, tmp_path, small_tasks, anywhere):
    table = windows()
    kept = table.filter(pa.array(table["a"].to_numpy() > -1))
    path = write("a.parquet", table, row_group_size=300)
    found = jaxeval.run(
        path, label="fault", kind="diagonal", where=["a > -1", "b is not null"], out=tmp_path / "out", **anywhere
    )
    assert found.test.chosen.tp == jaxeval.run(kept, label="fault", kind="diagonal").test.chosen.tp
    assert f"kept {len(kept):,} of 2,040 rows" in found.to_dict()["notes"][0]
    alerts = pq.read_table(tmp_path / "out" / "alerts.parquet")  # Its rows are numbered as in the file.
    np.testing.assert_allclose(alerts["score"], found.model.score(table.take(alerts["row"])))


@pytest.mark.parametrize(("convert", "device"), [(np.asarray, "cpu"), (jnp.asarray, "simulated-gpu")])
def test_arrays_and_their_labels(convert, device):
    x = np.random.default_rng(0).integers(-9, 9, (200, 3)).astype(float)
    model = jaxeval.fit(convert(x), label=convert(x[:, 1] > 1), where="x0 > 0", device=device)
    np.testing.assert_allclose(model.mean, x[(x[:, 0] > 0) & (x[:, 1] <= 1)].mean(axis=0))


def test_fields_of_polars_structs():
    data = pl.DataFrame({"s": [{"x": x, "level": level} for x, level in enumerate(["10", "", "2", None, "9"])]})
    assert jaxeval.fit(data, where="s.level > 3").mean.tolist() == [2]


def test_what_cannot_match_is_not_read(write, tmp_path):
    times = pd.date_range("2026-01-01", periods=40, freq="1D").to_numpy()
    path = write("host=a/0.parquet", {"time": times, "x": np.arange(40.0)}, row_group_size=10, use_dictionary=False)
    data, group = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(0)
    for start in (group.column(column).data_page_offset for column in (0, 1)):
        data[start : start + 30] = b"\xff" * 30
    path.write_bytes(data)
    write("host=b/0.parquet", {"x": [1.0]}).write_bytes(b"PAR1 cut short")
    model = jaxeval.fit(tmp_path, where="host in (a, c) and time >= 2026-01-16")
    assert model.mean.tolist() == [27]
    assert "kept 25 of 40 rows, and skipped 1 more" in model.notes[0]
    assert "has host 'c'; its folders have 'a', 'b'" in model.notes[0]


def test_windows_and_csv(frame, tmp_path):
    frame[["time", "host", "n"]].to_csv(tmp_path / "a.csv", index=False)
    made = jaxeval.windows(tmp_path, time="time", group="host", where="host = 007 and n >= 50", out=tmp_path / "out")
    assert pd.read_parquet(made.path).n.tolist() == list(range(50, 200))


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("hots = 7", "no column 'hots' .--where.. Did you mean 'host'"),
        ("host = 07", "No row .* meets.*'07'"),
        ("n > 1e9", "No row"),
        ("time > yesterday", "Give a time such as"),
        ("time > 01/03/2026", "Give a time such as"),
        ("n > host", "Give a number"),
        ("host > 5", "cannot compare column 'host'"),
        ("note = null", "is null"),
        ("n >", "needs a value at its end"),
        ("1 < n < 5", "needs `and` or `or` at '< 5'"),
        ("host = 'a", "needs a value"),
        ("", "needs a column"),
        ("n in (select 1 from read_csv('a.csv'))", "needs a comma"),
        ("(" * 5000, "less nesting"),
        (5, "is text"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_mistakes_are_named(where, message, stored):
    with pytest.raises(InputError, match=message):
        open_archive(stored / "hive", where=where)
