"""Archives as many writers leave them over the years."""

import logging
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.archive.archive import open_archive
from jaxeval.archive.tasks import finer, plan


def means(model):
    return dict(zip(model.features, model.mean.tolist(), strict=True))


@np.errstate(invalid="ignore")  # Some writers store signalling NaNs.
def test_the_public_files_of_many_writers(public):
    for path in sorted((public / "parquet-testing").glob("*.parquet")):
        table = pq.read_table(path).flatten()
        numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
        names = [field.name for field in table.schema if any(test(field.type) for test in numeric)]
        archive, _ = open_archive(path)
        for name in names:
            found = [cells for task in plan(archive, 1, 1) for cells in task.cells([name], narrow=False)]
            expected = np.array(table[name].to_pylist(), float)
            np.testing.assert_allclose(np.concatenate([[], *found]), expected, rtol=1e-15, err_msg=f"{path}, {name}")
        if not names:
            with pytest.raises(InputError, match=f"{path.name} has no features"):
                jaxeval.fit(path)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.int16()), pa.list_(pa.float64(), 3)], ids=str
)
def test_vectors_and_structs_are_features(kind, write, tmp_path):
    cells = np.random.default_rng(0).integers(50, size=(200, 5)).astype(float)
    vectors = [[int(each) for each in row[:3]] for row in cells]
    structs = [{"x": row[3], "in": {"y": row[4], "name": "a"}, "host_id": 1} for row in cells]
    vectors[0], vectors[5][1], structs[7] = None, None, None
    cells[0, :3] = cells[5, 1] = cells[7, 3:] = np.nan
    table = pa.table({"v": pa.array(vectors, kind), "s": structs})
    names = ["v[0]", "v[1]", "v[2]", "s.x", "s.in.y"]
    flat = dict(zip(names, cells.T, strict=True))
    feather.write_feather(table, tmp_path / "a.arrow", chunksize=64)
    for data in (write("a.parquet", table, row_group_size=64), tmp_path / "a.arrow", table, pl.from_arrow(table)):
        model = jaxeval.fit(data)
        assert means(model) == pytest.approx(dict(zip(names, np.nanmean(cells, axis=0), strict=True)))
        np.testing.assert_allclose(model.score(data), model.score(flat))
    assert model.to_dict()["left_out"] == {"s.in.name": "text", "s.host_id": "identifier"}
    for options, expected in [
        ({"features": "s.in.y,v[2],s.x,v[0]"}, ["s.in.y", "v[2]", "s.x", "v[0]"]),
        ({"features": "V[*]", "exclude": "v[1]"}, ["v[0]", "v[2]"]),
        ({"features": "v,s", "exclude": "s.in"}, names[:4]),
        ({"exclude": "v", "where": "v[1] is not null and s.x >= 0"}, names[3:]),
    ]:
        found = means(jaxeval.fit(tmp_path / "a.parquet", **options))
        rows = pd.DataFrame(flat).dropna() if "where" in options else pd.DataFrame(flat)
        assert list(found) == expected
        assert found == pytest.approx(rows[expected].mean().to_dict())
    kept = jaxeval.score(table, model=model, keep="*").table
    assert kept.drop_columns(["score", "log_density"]) == table


def test_lists_of_unequal_length_are_no_vector(write, tmp_path):
    assert jaxeval.fit({"x": [1, 2], "v": pa.array([[1], [2, 3]])}).to_dict()["left_out"] == {
        "v": "lists of unequal length"
    }
    with pytest.raises(InputError, match=r"lists of 2 and of 1 numbers.*--exclude v"):
        jaxeval.fit(write("late.parquet", {"v": [[1, 2]] * 2000 + [[3]]}))
    write("d/a.parquet", {"v": [[1, 2]], "x": [1]})
    for other in ([[1, 2, 3]], [[1], [1, 2]], [5]):
        write("d/b.parquet", {"v": other})
        with pytest.raises(InputError, match=r"a\.parquet.*b\.parquet|b\.parquet.*a\.parquet"):
            jaxeval.fit(tmp_path / "d")
    assert jaxeval.fit(tmp_path / "d", exclude="v").features == ["x"]
    with pytest.raises(InputError, match="shorter vector"):
        jaxeval.fit(pa.table({"v": [[1], [2]]})).score(tmp_path / "d" / "a.parquet")


def test_the_notes_say_how_files_differ(write, tmp_path):
    write("a.parquet", {"x": pa.array([1], pa.int8()), "y": [1.0], "z": [4.0]})
    write("b.parquet", {"Y": [3.0], "x": [2.0], "z": pa.nulls(1, pa.string())})
    write("c.parquet", {"x": pa.array([], pa.string()), "other": pa.array([], pa.int8())})
    (tmp_path / "d.parquet").touch()
    model = jaxeval.fit(tmp_path)
    assert means(model) == {"x": 1.5, "y": 2, "z": 4}
    for note, words in zip(model.notes, ["empty: ", "of 'z'", "int8 in", "'y' as 'Y'", "orders"], strict=True):
        assert words in note


def test_misspelt_columns_get_the_nearest_names():
    with pytest.raises(InputError, match="Did you mean 'FAULT'"):
        jaxeval.fit({"x": [1], "FAULT": [0]}, label="falt")
    with pytest.raises(InputError, match="nearest to 'cpu_load' here: 'cpu load'"):
        jaxeval.fit({"cpu_load": [1, 2]}).score({"cpu load": [1]})


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 500)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.feather", lambda table, path: feather.write_feather(table, path, chunksize=500)),
        ("a", lambda table, path: pl.from_arrow(table).write_ipc(path)),
        ("a.arrow", write_stream),
        ("a.parquet", pq.write_table),
    ],
)
def test_formats_whole_and_cut_short(name, save, windows, tmp_path):
    table, path = windows(), tmp_path / name
    save(table, path)
    model = jaxeval.fit(tmp_path, label="fault", features="c,a")
    assert means(model) == pytest.approx(means(jaxeval.fit(table, label="fault", features="c,a")))
    whole = path.read_bytes()
    for damaged in (whole[:-3000], whole[:1000] + whole[4000:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=f"{name}: it is damaged"):
            open_archive(tmp_path)


def test_results_inside_the_archive_are_not_read(windows, write, tmp_path):
    table = windows()
    write("host=a/0.parquet", table.append_column("time", pa.array(np.arange(len(table)))))
    first = jaxeval.run(tmp_path, label="fault", kind="diagonal", out=tmp_path / "out")
    jaxeval.score(tmp_path, model=first.model, out=tmp_path / "scores.parquet")
    jaxeval.windows(tmp_path, time="time", out=tmp_path / "host=a")
    write("out/.resume/0.parquet", table)
    archive, _ = open_archive(tmp_path)
    assert (archive.files, len(archive.notes)) == ([f"{tmp_path}/host=a/0.parquet"], 1)
    with pytest.raises(InputError, match="No row"):
        open_archive(tmp_path, where="host = b")


@pytest.mark.parametrize("mark", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
def test_tables_with_a_log_are_refused(mark, write, tmp_path):
    write("data/a.parquet", {"x": [1]})
    write(mark, {"x": [1]})
    with pytest.raises(InputError, match="deleted rows"):
        open_archive(tmp_path)


@pytest.mark.parametrize(
    ("where", "anywhere"), [(None, "cpu"), ("a > -1", "cpu"), ("a > -1", "processes-cpu")], indirect=["anywhere"]
)
def test_a_long_row_group_is_held_in_slices(where, windows, write, monkeypatch, anywhere):
    monkeypatch.setattr("jaxeval.archive.tasks._HELD_CELLS", 1800)
    table = windows()
    path = write("a.parquet", table)
    assert max(task.rows for task in finer(plan(open_archive(path)[0], 3, 1), 3, 1)) == 292
    found, expected = (
        jaxeval.run(data, label="fault", kind="full", where=where, **options)
        for data, options in ((path, anywhere), (table, {}))
    )
    assert found.test.curve("all").drop_columns("threshold") == expected.test.curve("all").drop_columns("threshold")


def test_a_long_vector_column_is_read_in_slices(write, monkeypatch):
    monkeypatch.setattr("jaxeval.archive.tasks._NESTED_CELLS", 300)
    cells = np.random.default_rng(0).standard_normal((2000, 3))
    path = write("a.parquet", {"v": list(cells)})
    np.testing.assert_allclose(jaxeval.fit(path).score(path), jaxeval.fit(cells).score(cells))


@pytest.mark.parametrize("room", [0, 3000, 10**9])
def test_many_small_files(room, windows, write, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxeval.archive.parquet._MANY_FILES", 2)
    monkeypatch.setattr("jaxeval.archive.parquet._DECODED_BYTES", room)
    monkeypatch.setattr("jaxeval.archive.tasks._JOINED_FILES", 7)
    table = windows()
    table = table.set_column(3, "fault", table["fault"].cast(pa.int8()))
    for number in range(34):
        some = table[60 * number : 60 * number + 60].select([0, 1, 2, 3] if number % 5 else [2, 1, 3, 0])
        write(f"host={number // 9}/{number:02}.parquet", some, row_group_size=25)
    jaxeval.score(write("in/a.parquet", table), model=jaxeval.fit(table), out=tmp_path / "host=1" / "12b.parquet")
    model = jaxeval.fit(f"{tmp_path}/host=*", label="fault", features="a,b,c")
    found = jaxeval.score(f"{tmp_path}/host=*", model=model, keep="fault").table
    np.testing.assert_allclose(found["score"], jaxeval.fit(table, label="fault").score(table))
    assert found["fault"] == table["fault"]
    write("host=1/13.parquet", table[:1].set_column(3, "fault", pa.array([2], pa.int8())))
    with pytest.raises(InputError, match=r"13\.parquet holds 2"):
        jaxeval.fit(f"{tmp_path}/host=*", label="fault")


def test_limits(monkeypatch):
    monkeypatch.setattr("jaxeval.archive.features.MOST_FEATURES", 2)
    with pytest.raises(InputError, match="3 features, and the limit is 2"):
        jaxeval.fit(np.ones((2, 3)))
    with pytest.raises(InputError, match="1,000,001 thresholds, and the limit is 1,000,000"):
        jaxeval.sweep_scores([1, 2], [0, 1], anomalous="high", thresholds=np.zeros(1_000_001))


@pytest.fixture
def store(monkeypatch):
    """The folder `s3://fleet`, on a server of this process."""
    from moto.server import ThreadedMotoServer
    from pyarrow.fs import S3FileSystem, SubTreeFileSystem

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {"EC2_METADATA_DISABLED": "true", "REGION": "us-east-1", "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}
    for name, value in (settings | {"ENDPOINT_URL": endpoint, "ENDPOINT_URL_S3": endpoint}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    system = S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)
    system.create_dir("fleet")
    yield SubTreeFileSystem("fleet", system), endpoint
    server.stop()


def test_s3(store, windows, cli, tmp_path):
    (bucket, endpoint), table = store, windows()
    pq.write_table(table[:1000], "my data/host=a%2Fb/0.parquet", filesystem=bucket, row_group_size=300)
    with bucket.open_output_stream("my data/host=7/0.csv.gz") as file:
        file.write(table[1000:1500].to_pandas().to_csv(index=False).encode())
    with bucket.open_output_stream("my data/host=007/0.feather") as file:
        feather.write_feather(table[1500:], file)
    pq.write_table(table, "my data/_temporary/0.parquet", filesystem=bucket)
    keyed = f"s3://key:pa/ss4711@fleet/my data/?endpoint_override={endpoint}&region=us-east-1"
    for uri, where, rows in [
        (keyed, None, table),
        ("s3://fleet/my data/**/*.parquet", "host = a/b", table[:1000]),
        ("s3://fleet/my data/host=007/0.feather", None, table[1500:]),
    ]:
        found = jaxeval.fit(uri, label="fault", where=where)
        assert means(found) == pytest.approx(means(jaxeval.fit(rows, label="fault")))
    sent = pickle.loads(pickle.dumps(plan(open_archive(keyed, where="host != 7")[0], 1, 1)))  # As for a worker.
    assert sum(task.numbers("b").sum() for task in sent) == pytest.approx(np.delete(table["b"], np.s_[1000:1500]).sum())
    for _ in range(2):
        done = cli("run", keyed, "--label", "fault", "--kind", "diagonal", "--out", tmp_path)
        assert done.exit_code == 0
    assert set(pq.read_table(tmp_path / "alerts.parquet")["host"].to_pylist()) == {"a/b", "7", "007"}
    told = [done.output, *(path.read_bytes().decode("latin-1") for path in tmp_path.iterdir())]
    for uri in (keyed.replace("my data", "other"), keyed + "&colour=ss4711", keyed.replace("s3:", "s4:")):
        done = cli("fit", uri, "--out", tmp_path / "m.npz")
        assert done.exit_code == 2
        told.append(done.output)
    assert not any("ss4711" in text for text in told)


def test_file_uris(write):
    assert jaxeval.fit(write("a b.parquet", {"x": [1, 3]}).as_uri()).mean.tolist() == [2]
