"""Every job gives the same answer on each executor and device as on one CPU thread."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import norm
from sklearn.metrics import average_precision_score, roc_auc_score

import jaxeval

HERE = {"device": "cpu", "threads": 1}


def assert_same(found, expected, path=""):
    """Counts and text exactly, and floats up to rounding. Where a job ran may differ."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for key in expected.keys() - {"device", "workers"}:
            assert_same(found[key], expected[key], f"{path}/{key}")
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, path)
    else:
        assert found == (pytest.approx(expected, 1e-10, nan_ok=True) if isinstance(expected, float) else expected), path


@pytest.fixture
def fleet(windows, write, small_tasks, tmp_path, monkeypatch):
    """Three files at a relative path, with every kind of awkward row. The workers' folder is another."""
    table, row = windows(860, 40), np.arange(900)
    columns = {
        "time": pa.array(row * 300, pa.timestamp("s")),
        **{
            name: pa.array(table[name].to_numpy(), mask=(row % 97 == 0) | (row % 13 == n))
            for n, name in enumerate("abc")
        },
        "count": pa.array(row * 7 % 11, pa.int16(), mask=row % 97 == 0),
        "fixed": pa.array(np.where(row == 777, np.inf, 2.5), pa.float32(), mask=row % 97 == 0),
        "fault": pa.array(table["fault"].to_numpy(), mask=row % 29 == 0),
    }
    table = pa.table(columns)
    for number in range(3):
        write(f"fleet/site={number}/a.parquet", table[300 * number : 300 * number + 300], row_group_size=100)
    monkeypatch.chdir(tmp_path)
    return table


@pytest.fixture
def model(fleet):
    return jaxeval.fit("fleet", label="fault", **HERE)


def test_fit(anywhere, fleet, model):
    fitted = jaxeval.fit("fleet", label="fault", **anywhere)
    assert_same(fitted.to_dict(), model.to_dict())
    healthy = fleet.to_pandas().query("fault != True")[["a", "b", "c", "count"]]
    np.testing.assert_allclose(fitted.mean, [*healthy.mean(), 2.5], rtol=1e-12)
    np.testing.assert_allclose(fitted.variance, [*healthy.var(ddof=0), 0], rtol=1e-12)
    assert fitted.hardware["device"].startswith(anywhere["device"][-3:])
    assert bool(fitted.hardware["workers"]) == bool(anywhere.get("scheduler") or anywhere.get("executor"))


def test_score(anywhere, fleet, model):
    options = {"model": model, "keep": "time,site,fault", "threshold": -15, "explain": 2}
    expected = jaxeval.score("fleet", **options, **HERE)
    assert_same(jaxeval.score("fleet", out="s.parquet", **options, **anywhere).to_dict(), expected.to_dict())
    assert_same(pq.read_table("s.parquet").to_pylist(), expected.table.to_pylist())
    assert_same(jaxeval.score("fleet", **options, **anywhere).table.to_pylist(), expected.table.to_pylist())

    cells = fleet.to_pandas()[["a", "b", "c", "count"]].to_numpy()
    bell = norm(model.mean[:4], np.sqrt(model.variance[:4]))
    scores = np.where(np.isnan(cells), -bell.entropy(), bell.logpdf(cells)).sum(1)
    scores[::97], scores[777] = np.nan, -np.inf
    np.testing.assert_allclose(model.score("fleet", **anywhere), scores, rtol=1e-10)


@pytest.mark.parametrize("memory", ["1GB", 10_000])
def test_sweep(anywhere, memory, fleet, model):
    options = {"label": "fault", "model": model, "threshold": [-np.inf, -15, -9], "memory": memory}
    expected, found = jaxeval.sweep("fleet", **options, **HERE), jaxeval.sweep("fleet", **options, **anywhere)
    assert_same(found.to_dict(), expected.to_dict())
    for points in (20, "all"):
        assert_same(found.curve(points).to_pylist(), expected.curve(points).to_pylist())


def test_sweep_of_a_column(anywhere, fleet):
    found = jaxeval.sweep("fleet", label="fault", score="count", anomalous="high", **anywhere)
    known = fleet.select(["fault", "count"]).drop_null().to_pydict().values()
    assert found.roc_auc == pytest.approx(roc_auc_score(*known), abs=1e-12)
    assert found.average_precision == pytest.approx(average_precision_score(*known), abs=1e-12)


@pytest.mark.parametrize(
    "options",
    [{"kind": "full", "robust": True, "transform": "count=log1p"}, {"kind": "mixture", "derive": "d = a * count"}],
    ids=lambda options: options["kind"],
)
def test_other_kinds(anywhere, options, fleet):
    expected, found = (
        jaxeval.fit("fleet", label="fault", sample=150, **options, **where) for where in (HERE, anywhere)
    )
    assert_same(found.to_dict(), expected.to_dict())
    some = "fleet/site=2"
    np.testing.assert_allclose(found.score(some, **anywhere), expected.score(some, **HERE), rtol=1e-10)
    np.testing.assert_allclose(found.explain(some, **anywhere)[1], expected.explain(some, **HERE)[1], 1e-7, 1e-9)


@pytest.mark.parametrize(
    "options",
    [{}, {"split": "random", "seed": 3, "kind": "diagonal"}, {"validation": "fleet/site=2", "kind": "diagonal"}],
    ids=str,
)
def test_run(anywhere, options, fleet):
    expected = jaxeval.run("fleet", label="fault", out="here", **options, **HERE)
    assert_same(jaxeval.run("fleet", label="fault", out="there", **options, **anywhere).to_dict(), expected.to_dict())
    for name in ("alerts", "curve"):
        rows = [pq.read_table(f"{folder}/{name}.parquet").to_pylist() for folder in ("there", "here")]
        assert rows[0]
        assert_same(*rows)


@pytest.mark.parametrize(("kind", "persist"), [("diagonal", None), ("full", "2/3")])
def test_devices_through_time(anywhere, kind, persist, fleet):
    options = {"label": "fault", "group": "site", "time": "time", "persist": persist, "kind": kind}
    expected, found = (jaxeval.fit("fleet", **options, **where) for where in (HERE, anywhere))
    assert_same(
        *(jaxeval.score("fleet", model=m, **w).table.to_pylist() for m, w in [(found, anywhere), (expected, HERE)])
    )
    options = {"label": "fault", "time": "time", "choose": "alerts-per-day=9", "model": expected}
    assert_same(*(jaxeval.sweep("fleet", **options, **where).to_dict() for where in (anywhere, HERE)))


def test_bad_labels_are_named(anywhere, fleet):
    options = {"score": "a", "anomalous": "low", **anywhere}
    with pytest.raises(jaxeval.InputError, match=r"'count' of fleet/site=0/a.parquet holds 2"):
        jaxeval.sweep("fleet", label="count", **options)
    with pytest.raises(jaxeval.InputError, match=r"No label .* is 'bad'"):
        jaxeval.sweep("fleet", label="fault", positive="bad", **options)


def test_data_in_memory(anywhere, fleet, model):
    found = jaxeval.sweep(fleet, label="fault", model=model, **anywhere).to_dict()
    assert found["workers"] is None
    assert ("ran here" in "".join(found.pop("notes"))) == bool(anywhere.get("scheduler") or anywhere.get("executor"))
    expected = jaxeval.sweep("fleet", label="fault", model=model, **HERE).to_dict()
    assert_same(found | {"notes": expected["notes"]}, expected)


def test_sweep_with_weights_severities_and_types(anywhere, fleet):
    model = jaxeval.fit("fleet", label="fault", features="a,b,c", **HERE)
    for path in Path("fleet").rglob("*.parquet"):
        table = pq.ParquetFile(path).read()
        pq.write_table(table.append_column("w", [np.arange(300) % 5 / 3]), path, row_group_size=100)
    options = {"weight": "w", "choose": "cost=w:1", "fault_type": "site", "base_rate": 0.01, "memory": 20_000}
    found, expected = (jaxeval.sweep("fleet", label="fault", model=model, **options, **w) for w in (anywhere, HERE))
    assert_same(found.to_dict(), expected.to_dict())


def test_compare(anywhere, fleet, model):
    full = jaxeval.fit("fleet", features="count,b", kind="full")
    options = {"label": "fault", "model": [model, jaxeval.fit("fleet", features="c,a"), full], "score": "count:high"}
    assert_same(*(jaxeval.compare("fleet", **options, **where).to_dict() for where in (anywhere, HERE)))


def test_drift(anywhere, fleet, model):
    periods, options = ("fleet/site=0", "fleet/site=2"), {"label": "fault", "model": model, "threshold": -12}
    assert_same(*(jaxeval.drift(*periods, **options, **where).to_dict() for where in (anywhere, HERE)))


def test_audit(anywhere, fleet, model):
    for name, where in {"there": anywhere, "here": HERE}.items():
        assert jaxeval.audit("fleet", label="fault", model=model, size=9, out=name, **where).sampled == 9
    assert_same(pq.read_table("there").to_pylist(), pq.read_table("here").to_pylist())
