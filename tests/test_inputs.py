"""Every way of handing over data gives the same answer."""

from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxeval
from jaxeval import InputError

NUMERIC = [
    *(pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(pa.float16(), pa.float32(), pa.float64(), pa.decimal128(22, 2), pa.decimal256(40, 3)),
]


@pytest.mark.parametrize("kind", NUMERIC, ids=str)
def test_numeric_types_with_nulls(kind, write):
    values = [9, 9, 9, 1, None, 2, 6, None, 100, 0, 3]
    column = pa.array(values).cast(kind)[3:]
    present = [value for value in values[3:] if value is not None]
    for data in (
        pa.table({"x": column}),
        write("a.parquet", {"x": column}, row_group_size=3),
        {"x": column.drop_null()},
    ):
        model = jaxeval.fit(data)
        assert [*model.mean, *model.variance] == pytest.approx([np.mean(present), np.var(present)], rel=1e-14)
    assert np.isnan(model.score({"x": column})).tolist() == [value is None for value in values[3:]]


def test_booleans_dictionaries_and_extremes(write):
    columns = {
        "flag": [True, None, False, True],
        "coded": pa.array([1.5, None, 2.5, 2.0]).dictionary_encode(),
        "big": pa.array([2**64 - 1, 2**63, None, None], pa.uint64()),
        "money": [Decimal("0.25"), Decimal("0.75"), None, None],
    }
    for data in (pa.table(columns), write("a.parquet", columns)):
        assert jaxeval.fit(data).mean == pytest.approx([2 / 3, 2, 1.5 * 2**63, 0.5])


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.to_reader(100),
        lambda table: table.to_batches()[0],
        lambda table: pa.Table.from_batches(table.to_batches(77)),
        lambda table: table.to_pandas(),
        lambda table: table.to_pandas().convert_dtypes(),
        lambda table: table.to_pandas().set_index(np.arange(len(table)) * 2.5),
        lambda table: table.to_pydict(),
        pl.from_arrow,
    ],
)
def test_tables(convert, windows, write):
    table = windows()
    path = write("a.parquet", table)
    expected, model = jaxeval.fit(path, label="fault"), jaxeval.fit(convert(table), label="fault")
    assert model.features == ["a", "b", "c"]
    np.testing.assert_allclose(model.score(convert(table)), expected.score(path), rtol=1e-12)
    ran = jaxeval.run(convert(table), label="fault")
    assert ran.test.chosen.tp == jaxeval.run(path, label="fault").test.chosen.tp


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        jnp.asarray,
        np.ndarray.tolist,
        lambda x: jnp.asarray(x, jnp.bfloat16),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.int8),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.longdouble),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        pd.DataFrame,
    ],
)
def test_arrays(convert):
    x = np.random.default_rng(0).integers(100, size=(200, 3)).astype(float)
    model = jaxeval.fit(convert(x))
    np.testing.assert_allclose(model.variance, x.var(0), rtol=1e-13)
    np.testing.assert_allclose(model.score(convert(x)), jaxeval.fit(x).score(x), rtol=1e-13)


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["h"])], ids=str)
def test_polars_text_reaches_the_alerts(kind, windows, tmp_path):
    frame = pl.from_arrow(windows()).with_columns(host=pl.lit("h").cast(kind))
    jaxeval.run(frame, label="fault", out=tmp_path)
    assert set(pq.read_table(tmp_path / "alerts.parquet")["host"].to_pylist()) == {"h"}


def test_masked_cells_are_missing():
    assert jaxeval.fit(np.ma.masked_equal([[1, 4], [-9, 6], [3, 8]], -9)).mean.tolist() == [2, 6]


def test_array_columns_by_name_and_by_position(windows):
    table = windows()
    x = np.column_stack([table[name] for name in ("a", "fault", "b", "c")])
    named = jaxeval.fit(table, label="fault")
    np.testing.assert_allclose(jaxeval.fit(x, label="x1").score(x), named.score(x[:, [0, 2, 3]]), rtol=1e-12)
    with pytest.raises(InputError, match="4 columns and the model 3"):
        named.score(x)
    with pytest.raises(InputError, match="4 columns and the model 3"):
        jaxeval.fit(x[:, 1:]).score(x)


@pytest.mark.parametrize("data", [np.ones(3), None, pl.LazyFrame({"a": [1]}), [[1], [1, 2]], np.array([["a"]])])
def test_unreadable_objects(data):
    with pytest.raises(InputError, match="Cannot read"):
        jaxeval.fit(data)


@pytest.mark.parametrize("seed", range(5))
def test_file_boundaries_and_threads_change_nothing(seed, windows, write, tmp_path, small_tasks):
    table, rng = windows(), np.random.default_rng(seed)
    cuts = [0, *np.sort(rng.integers(len(table), size=6)), len(table), len(table)]
    for index in range(len(cuts) - 1):
        part = table[cuts[index] : cuts[index + 1]].select(rng.permutation(4).tolist())
        write(f"all/{index}.parquet", part, row_group_size=rng.integers(20, 300))
    whole, parts = (jaxeval.run(data, label="fault", threads=1 + seed, features="a,b,c") for data in (table, tmp_path))
    np.testing.assert_allclose(parts.model.score(tmp_path), whole.model.score(table), rtol=1e-12)
    assert parts.test.curve("all").drop_columns("threshold") == whole.test.curve("all").drop_columns("threshold")


def test_folders_globs_and_partitions(write, tmp_path):
    write("d/host=007/day=a%2Fb/p.parquet", {"x": [1.0]})
    write("d/host=7/day=__HIVE_DEFAULT_PARTITION__/000000_0", {"x": [3.0]})
    write("d/_temporary/p.parquet", {"x": [99.0]})
    for name in ("_SUCCESS", ".p.parquet.crc", "README.md", "extra.csv"):
        (tmp_path / "d" / name).write_text("text")
    for data in (
        tmp_path / "d",
        f"{tmp_path}/d/**",
        f"{tmp_path}/d/host=*",
        [tmp_path / "d", f"{tmp_path}/d/../d/host=7"],
    ):
        model = jaxeval.fit(data)
        assert (model.mean.tolist(), model.to_dict()["left_out"]["host"]) == ([2], "partition key")
    result = jaxeval.score(tmp_path / "d", model=model, keep="host,day")
    assert result.table.select(["host", "day"]).to_pydict() == {"host": ["007", "7"], "day": ["a/b", None]}
    assert len(result.notes) == 1
    assert "extra.csv" in result.notes[0]


def test_later_files_are_not_narrowed_or_dropped(write, tmp_path):
    write("a.parquet", {"x": pa.array([1.0], pa.float32())})
    write("b.parquet", {"late": [5], " X": [1_700_000_001.0]})
    model = jaxeval.fit(tmp_path)
    assert (model.features, model.mean.tolist()) == (["x", "late"], [850_000_001, 5])
    assert "'late'" in model.notes[0]
    assert jaxeval.score(tmp_path, model=model, keep="x").table["x"].to_pylist() == [1, 1_700_000_001]


def test_names_that_differ_by_case_in_one_file_stay_apart():
    model = jaxeval.fit({"t": [1, 2], "T": [5, 7]})
    assert model.mean.tolist() == [1.5, 6]
    with pytest.raises(InputError, match=r"lacks 1 .*'T'"):
        model.score({"t": [1]})


def test_only_the_needed_columns_are_read(write):
    path = write("a.parquet", {"nested": [{"p": 1, "q": 2}] * 2, "x": [1.0, 3.0], "y": [5.0, 6.0]})
    data, chunk = bytearray(path.read_bytes()), pq.read_metadata(path).row_group(0).column(3)
    data[chunk.dictionary_page_offset : chunk.dictionary_page_offset + 30] = b"\xff" * 30
    path.write_bytes(data)
    assert jaxeval.fit(path, exclude="y,nested").mean.tolist() == [2]
    with pytest.raises(InputError, match=r"a\.parquet, column .*'y'.*damaged"):
        jaxeval.fit(path)


def test_wide_files_are_read_in_several_stretches(write, monkeypatch):
    monkeypatch.setattr("jaxeval.archive.parquet._READ_CELLS", 20)
    monkeypatch.setattr("jaxeval.archive.parquet._MAP_BYTES", 1500)
    monkeypatch.setattr("jaxeval.archive.parquet._FOOTER_BYTES", 0)
    paths = [write(f"{n}.parquet", {f"c{j}": np.full(10, j + n) for j in range(23)}) for n in (0, 1)]
    assert jaxeval.fit(paths, threads=1).mean.tolist() == [j + 0.5 for j in range(23)]


def test_default_features_and_reasons(tmp_path):
    frame = pd.DataFrame({"ID": [1, 2], "host_id": [1, 2], "humid": [3.0, 4], "name": ["a", "b"], "ok": [0, 0]})
    frame = frame.assign(at=pd.to_datetime(["2026-01-01", "2026-01-02"]), key=[5.0, 9.5]).set_index("key")
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (frame, tmp_path):
        summary = jaxeval.fit(data, label="OK").to_dict()
        assert summary["features"] == ["humid"]
        assert summary["left_out"] == {
            **{"ID": "identifier", "host_id": "identifier", "name": "text"},
            **{"ok": "label", "at": "time", "key": "pandas index"},
        }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"features": "m*, host_id"}, ["m1", "m2", "host_id"]),
        ({"features": ["*"], "exclude": "M2"}, ["m1", "a,b[0]"]),
        ({"features": "a,b[0]"}, ["a,b[0]"]),
        ({"exclude": ["m?"]}, ["a,b[0]"]),
        ({"time": "m1"}, ["m2", "a,b[0]"]),
    ],
)
def test_choosing_features(options, expected):
    data = {name: [0, 1, 0] for name in ("m1", "m2", "host_id", "a,b[0]", "mark")}
    assert jaxeval.fit(data, label="mark", **options).features == expected


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ([True, False, False, None], None),
        ([1.0, 0.0, 0.0, np.nan], None),
        ([" Yes", "NO", "no", ""], None),
        (["TRUE", "0", "false", None], None),
        (["Anomaly", "normal", "Healthy", None], None),
        (pd.Series(["fault", "healthy", "healthy", None], dtype="category"), None),
        (pl.Series(["fault", "healthy", "healthy", None]), None),
        (pl.Series(["fault", "healthy", "healthy", None], dtype=pl.Categorical), None),
        (pa.DictionaryArray.from_arrays([0, 1, 1, None], ["fault", "healthy", "unused"]), None),
        ([-1, 1, 1, None], -1),
        ([-1, 1, 1, None], "-1"),
        ([False, True, True, None], "false"),
        (["Leak", "ok", "idle", None], "leak,jam"),
        ([3, 0, 1, None], [2, 3]),
    ],
)
def test_labels(labels, positive):
    result = jaxeval.sweep_scores([4, 1, 2, 3], labels, anomalous="high", positive=positive)
    assert (result.faults, result.healthy, result.unverified, result.roc_auc) == (1, 2, 1, 1)


@pytest.mark.parametrize(
    ("labels", "positive", "message"),
    [([1, 1, -1], None, "holds -1"), ([0, 0.5, 1], None, "0.5"), (["ok"] * 3, None, "'ok'"), (list("abb"), "c", "'a'")],
)
def test_unknown_labels_are_refused(labels, positive, message):
    with pytest.raises(InputError, match=f"{message}.*--positive"):
        jaxeval.sweep_scores([1, 2, 3], labels, anomalous="high", positive=positive)


def test_label_as_a_partition_key(write, tmp_path):
    write("state=fault/a.parquet", {"x": [9.0]})
    write("state=healthy/a.parquet", {"x": [1.0, 3.0]})
    assert jaxeval.fit(tmp_path, label="state").mean.tolist() == [2]


def test_the_parts_of_a_time_are_no_features_beside_it():
    data = {"Month": [1, 2], "hour": [3, 4], "hours_up": [5.0, 7.0]}
    timed = data | {"at": np.array(["2026-01-01", "2026-02-01"], "datetime64[s]")}
    assert jaxeval.fit(data).features == list(data)
    assert jaxeval.fit(timed).features == ["hours_up"]
    assert jaxeval.fit(timed, features="hour,hours_up").features == ["hour", "hours_up"]
