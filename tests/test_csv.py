"""CSV as people save it gives the clean table, or a message that names the cause."""

import bz2
import gzip

import numpy as np
import pandas as pd
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.archive.archive import open_archive
from jaxeval.archive.tasks import plan


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    found = pd.DataFrame({"time": pd.date_range("2026-01-13", periods=300, freq="1h", unit="us")})
    found = found.assign(host=rng.choice(["007", "7"], 300), cpu=rng.normal(50, 9, 300).round(2))
    found.loc[250::7, "cpu"] = np.nan
    return found.assign(count=2**60 + rng.integers(9, size=300), fault=rng.choice(["yes", "no"], 300))


def read(path, label=None):
    archive, _ = open_archive(path, label)
    types = {name: archive.common_type(name) for name in archive.types}
    (task,) = plan(archive, len(types), 1)
    return pd.DataFrame({name: column.to_pandas() for name, column in zip(types, task.table(types), strict=True)})


SAVED = {
    "plain": ({}, str),
    "semicolons": ({"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"}, lambda text: "sep=;\n" + text),
    "tabs": ({"sep": "\t", "lineterminator": "\r\n", "na_rep": "n/a"}, lambda text: "\ufeff" + text),
    "old mac": ({"lineterminator": "\r", "quoting": 1, "date_format": "%m/%d/%Y %I:%M %p"}, str),
    "index": ({"index": True}, str.rstrip),
    "titles": ({}, lambda text: "Export,,,,\nRows:,300\n\n" + text.replace("\n", "\n  \n,,,,\n", 2)),
    "wide title": ({}, lambda text: "Site,a,b,by,me\n\n" + text),
    "line ends": ({}, lambda text: '"Two\nlines"\r\n' + text.replace("no\n", "no\r").replace("yes\n", "yes\r\r\n")),
    "spaces": ({}, lambda text: text.replace(",", " , ").replace("\n", ",\n")),
}


@pytest.mark.parametrize("style", SAVED)
def test_styles(style, frame, tmp_path):
    options, edit = SAVED[style]
    (tmp_path / "a.csv").write_bytes(edit(frame.to_csv(**{"index": False} | options)).encode())
    pd.testing.assert_frame_equal(read(tmp_path / "a.csv"), frame, check_dtype=False)


@pytest.mark.parametrize(("name", "pack"), [("a.csv.gz", gzip.compress), ("a.TSV.bz2", bz2.compress), ("a.txt", bytes)])
def test_names_and_compression(name, pack, frame, tmp_path):
    packed = pack(frame.to_csv(index=False, sep="\t").encode())
    (tmp_path / name).write_bytes(packed)
    pd.testing.assert_frame_equal(read(tmp_path / name), frame, check_dtype=False)
    (tmp_path / name).write_bytes(packed[:-30])
    with pytest.raises(InputError, match=f"{name}.*(damaged|cut short)"):
        read(tmp_path / name)


def test_jobs_give_what_parquet_gives(windows, write, cli, tmp_path, processes):
    table = windows()
    table.to_pandas().rename(columns=str.upper).to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",")
    cli.json("fit", write("a.parquet", table), "--label", "fault", "--out", tmp_path / "m.npz")
    assert jaxeval.fit(tmp_path / "a.csv", executor=processes).notes[0].endswith("ran here.")
    text, stored = (
        cli.json("sweep", tmp_path / name, "--label", "fault", "--model", tmp_path / "m.npz")
        for name in ("a.csv", "a.parquet")
    )
    assert text == stored


@pytest.mark.parametrize("row", [1, 5000])
def test_a_stray_word_never_drops_a_feature(row, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxeval.archive.csv_tables._BATCH_CELLS", 1)

    def fit(stray, **options):
        lines = [f"{number % 2}.5,{number}" for number in range(6001)]
        lines[row] = f"{stray},{row}"
        (tmp_path / "a.csv").write_text("\n".join(["volts,n", *lines]))
        return jaxeval.fit(tmp_path, **options)

    model = fit("n/a")
    assert (model.features, round(model.mean[0], 2)) == (["volts", "n"], 1)
    np.testing.assert_array_equal(
        read(tmp_path).volts, np.where(np.arange(6001) == row, np.nan, np.arange(6001) % 2 + 0.5)
    )
    assert "1 cells of 'volts' hold a word for no value, such as 'n/a'" in model.notes[0]
    with pytest.raises(InputError, match=r"'volts' of .*a.csv is mostly numbers, but holds '12 V'"):
        fit("12 V")
    assert fit("12 V", exclude="volts").features == ["n"]


def test_codes_stay_text(tmp_path):
    (tmp_path / "a.csv").write_text("host,sim,region,x\n007,89441000301234567891,NA,1\n7,89441000301234567892,NA,3\n")
    assert read(tmp_path).iloc[1].tolist() == ["7", "89441000301234567892", "NA", 3]
    assert jaxeval.fit(tmp_path).to_dict()["left_out"]["host"] == "codes such as 007"


@pytest.mark.parametrize(("day", "message"), [("01/02/2026", "day or the month first"), ("46032.5", "spreadsheet")])
def test_unclear_dates_stop_only_what_needs_them(day, message, tmp_path):
    (tmp_path / "a.csv").write_text("date,x,fault\n" + f"{day},1,0\n{day},3,1\n" * 20)
    assert jaxeval.fit(tmp_path, label="fault").features == ["x"]
    for options in ({}, {"time": "date"}, {"where": "date > 2026-01-01"}):
        with pytest.raises(InputError, match=message):
            jaxeval.run(tmp_path, label="fault", **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"1.5,2.5\n3.5,4.5\n", "no header"),
        (b"a,b\n1,2\n3,4\n5,6,,7\n", "more cells than its header"),
        (b"a,b\n1,5,2,5\n3,5,4,5\n", "no header that names all"),
        (b"a,b,c\n1,2,3\n4,5,6\n7,8", "cut short"),
        (b"a,b,c\n1,2,3\n4,6\n7,8,9\n", "fewer cells.*'4,6'"),
        (b"a;b\n1.200;1,5\n900;2,5\n", "holds '1.200'"),
        (b"a,b\nV,A\n1.5,2\n2.5,3\n", "holds 'V'"),
        (b"host,b\na,1\nb,2\nTotal,3\n\n", "says 'Total'"),
        (b"a,a\n1,2\n", "more than one column named 'a'"),
        (b'a,b,c\n1,2,"x\n3,4,y\n5,6,z\n', "quote"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        ("a,b\n1,é\n".encode("latin-1"), "UTF-8"),
        ("°C,b\n1,2\n".encode("latin-1"), "UTF-8"),
    ],
)
def test_unclear_files_are_refused(text, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(text)
    with pytest.raises(InputError, match=message):
        jaxeval.fit(tmp_path)


def test_one_column_and_numbered_columns(tmp_path):
    for text, expected in {"x\n1,5\n2,5\n": {"x": [1.5, 2.5]}, ",0,1\n0,5,6\n": {"0": [5], "1": [6]}}.items():
        (tmp_path / "a.csv").write_text(text)
        assert read(tmp_path).to_dict("list") == expected


def test_beside_other_formats(write, tmp_path):
    write("a.parquet", {"x": [1.0], "y": [1.0]})
    for name, text in {"a": "x,y\n1,1", "b": "Y,x\n5,3", "incidents": "start,end\n1,2", "none": ""}.items():
        (tmp_path / f"{name}.csv").write_text(text)
    model = jaxeval.fit(tmp_path)
    assert model.mean.tolist() == [2, 3]
    assert all(name in "".join(model.notes) for name in ("a.csv", "incidents.csv", "none.csv"))


def test_devices_that_read_as_decimals_are_refused_and_not_merged(tmp_path):
    (path := tmp_path / "racks.csv").write_text("rack,load\n1.1,5\n1.10,6\n")
    with pytest.raises(jaxeval.InputError, match="would be the same device"):
        jaxeval.fit(path, group="rack")
    path.write_text("rack,load\n1.0,5\n2.0,6\n")
    assert jaxeval.fit(path, group="rack").groups == {"1": 1, "2": 1}
