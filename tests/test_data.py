"""Synthetic data, and public data where it is at hand."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from conftest import ROOT

import jaxeval


def test_shipped_fleet_is_small_marked_and_worth_detecting():
    path = ROOT / "data" / "synthetic-fleet.parquet"
    assert path.stat().st_size < 2_000_000
    assert b"synthetic" in pq.read_schema(path).metadata
    result = jaxeval.run(path.parent, label="fault")
    assert (result.splitting["method"], result.validation.rule) == ("time", "f1")
    assert [note for note in result.notes if "supervised" not in note and "--group" not in note] == []
    diagonal = jaxeval.run(path.parent, label="fault", kind="diagonal")
    assert 10 * result.base_rate < diagonal.test.average_precision < result.test.average_precision < 0.99


def test_synth_makes_a_fleet(tmp_path):
    made = jaxeval.synth(out=tmp_path)
    frame = pq.read_table(made.path).to_pandas()
    assert (len(frame), frame.device_id.nunique(), frame.fault.sum()) == (48_384, 12, made.faults)
    assert frame.fault.mean() == pytest.approx(0.01, rel=0.2)
    assert set(frame.groupby("device_id").time.diff().dropna().dt.total_seconds()) == {300}
    lengths = np.diff(np.flatnonzero(np.diff(frame.fault, prepend=False, append=False)))[::2]
    assert 3 <= lengths.min() <= lengths.max() <= 12
    assert frame.cpu_percent.between(0, 100).all()


@pytest.mark.parametrize(("windows", "features"), [(1, 1), (10, 2), (5003, 30)])
def test_synth_gives_the_asked_shape_whatever_the_threads(windows, features, tmp_path):
    tables = [
        pq.read_table(jaxeval.synth(windows=windows, features=features, out=tmp_path, fault_rate=0.5, **options).path)
        for options in ({"threads": 1}, {"threads": 3}, {"seed": 1})
    ]
    assert tables[0].shape == (windows, features + 3)
    assert tables[0] == tables[1] != tables[2]


def test_application_servers(public):
    train, test = public / "asd" / "train", public / "asd" / "test"
    result = jaxeval.run(train, validation=test, label="fault", kind="diagonal").validation
    assert (result.roc_auc, result.average_precision) == pytest.approx((0.656232, 0.109423), abs=5e-7)


def test_files_from_many_writers(public):
    compared = 0
    for path in sorted(public.glob("parquet-testing/*.parquet")):
        try:
            model = jaxeval.fit(path)
        except jaxeval.InputError:
            continue
        table = pq.read_table(path, columns=model.features)
        means = [np.ma.masked_invalid(column.cast("double", safe=False).to_numpy()).mean() for column in table.columns]
        assert model.mean == pytest.approx(means, rel=1e-9, abs=1e-9), path.name
        compared += 1
    assert compared >= 20
