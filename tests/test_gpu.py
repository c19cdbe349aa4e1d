"""The GPU path against the CPU and NumPy. It needs only jaxeval's own dependencies.

As a script it insists on a real GPU. Under pytest it uses one if there is one, and else CPU devices with the
GPU's batch shapes and sort.
"""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.testing import assert_allclose, assert_array_equal, assert_raises_regex

import jaxeval
from jaxeval.curves import on_device
from jaxeval.density import diagonal, moments

REAL = __name__ == "__main__" or jax.default_backend() == "gpu"
GPU = "gpu" if REAL else "simulated-gpu"
ROWS = 1_500_000 if REAL else 6000
real_only = unittest.skipUnless(REAL, "no GPU")


def readings(rows=ROWS, features=40):
    rng = np.random.default_rng(0)
    fault = rng.random(rows) < 0.02
    x = rng.standard_normal((rows, features), np.float32) * (1 + fault[:, None] / 2) + 30
    x = (x * 10.0 ** rng.integers(-4, 4, features)).astype(np.float32)
    x[::7, 0], x[::5, 3], x[:, 2], x[11], x[12, 1], x[13, 2] = np.nan, np.nan, 0.1, np.nan, -np.inf, 4
    fault[13] = True
    return x, fault


def put(array, sharding=None):
    with jax.enable_x64(True):
        return jax.device_put(array, sharding)


def counts(result):
    ledgers = [result.chosen, *result.points]
    return [result.faults, result.healthy, result.unverified, result.unscored], [
        (each.tp, each.fp, each.unverified_alerts) for each in ledgers
    ]


class GpuTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check(self, data, host, label, host_label, **options):
        """Fit, score and sweep of `data` on the GPU agree with those of `host` on the CPU."""
        model = jaxeval.fit(host, label=host_label, device="cpu", **options)
        fitted = jaxeval.fit(data, label=label, device=GPU, **options)
        assert_allclose([fitted.mean, fitted.variance], [model.mean, model.variance], rtol=1e-10)
        assert fitted.hardware["device"].startswith("gpu (")
        scores = model.score(host, device="cpu")
        assert_allclose(np.asarray(model.score(data, device=GPU)), scores, rtol=1e-10)
        given = np.nanquantile(scores[14:], [0.001, 0.05, 0.5]).round(3)
        expected = jaxeval.sweep(host, label=host_label, model=model, threshold=given, device="cpu")
        found = jaxeval.sweep(data, label=label, model=model, threshold=given, device=GPU)
        assert counts(found) == counts(expected)
        assert_allclose([found.roc_auc, found.average_precision], [expected.roc_auc, expected.average_precision], 1e-10)
        return found

    def test_parquet_of_mixed_types(self):
        x, fault = readings()
        row = np.arange(ROWS)
        columns = {f"x{j}": column for j, column in enumerate(x.T)}
        columns |= {"small": (row % 5).astype(np.uint8), "big": row + 1_700_000_000, "flag": row % 3 == 0}
        table = pa.table(columns | {"fault": pa.array(fault, mask=row % 31 == 0)})
        for number, (start, stop) in enumerate([(0, ROWS // 2), (ROWS // 2, ROWS - 17), (ROWS - 17, ROWS)]):
            pq.write_table(table[start:stop], self.folder / f"{number}.parquet", row_group_size=ROWS // 9)
        self.check(self.folder, self.folder, "fault", "fault")

    def test_host_matrix(self):
        x, fault = readings()
        self.check(x, x, fault, fault)

    def test_matrix_on_the_device_with_columns_left_out(self):
        x, fault = readings()
        x[11, 5] = 1  # No feature, so the row stays unscored.
        assert self.check(put(x), x, put(fault), fault, features="x9,x0,x1,x2,x3,x30").unscored == 1

    def test_columns_on_the_device_with_host_columns_among_them(self):
        x, fault = readings(features=5)
        host = {f"x{j}": column for j, column in enumerate(x.T)} | {"x4": x[:, 4].astype(jnp.bfloat16)}
        host["y"] = np.where(np.arange(ROWS) % 31 == 0, np.nan, fault)
        data = {name: column if name == "x3" else put(column) for name, column in host.items()}
        self.check(data, host, "y", "y")
        kept = jaxeval.score(data, model=jaxeval.fit(host, label="y"), keep="x4", device=GPU).table["x4"]
        assert_array_equal(kept, host["x4"].astype(np.float32))

    def test_other_kinds_on_the_host_and_on_the_device(self):
        x, fault = readings(features=5)
        columns = {f"x{j}": put(column) for j, column in enumerate(x.T)}
        self.check(x, x, fault, fault, kind="full", derive="r = x1 / x4", transform="x3=box-cox", sample=2000)
        self.check(put(x), x, put(fault), fault, kind="full", features="x4,x0,x1,x2")
        self.check(columns, x, put(fault), fault, kind="mixture", features="x4,x0,x1,x2", sample=2000)

    def test_a_model_for_each_device(self):
        x, fault = readings(features=5)
        host = {f"x{j}": column for j, column in enumerate(x.T)} | {"host": np.arange(ROWS) % 3}
        self.check({name: put(column) for name, column in host.items()}, host, put(fault), fault, group="host")

    def test_data_on_the_device_stays_there(self):
        x, fault = readings()
        model, data, label = jaxeval.fit(x, label=fault, device="cpu"), put(x[14:, :]), put(fault[14:])
        with mock.patch.object(diagonal, "_add_squares", wraps=diagonal._add_squares) as kernel:
            scores = model.score(data, device=GPU)
        assert kernel.call_args.args[1].unsafe_buffer_pointer() == data.unsafe_buffer_pointer()
        assert (scores.device, scores.dtype, scores.shape) == (data.device, np.float64, (ROWS - 14,))
        with mock.patch.object(on_device, "_append", wraps=on_device._append) as append:
            swept = jaxeval.sweep_scores(scores, label, anomalous="low", device=GPU)
        assert append.call_args.args[2].unsafe_buffer_pointer() == scores.unsafe_buffer_pointer()
        assert isinstance(swept._curve.tally.healthy.runs[0](), on_device.DeviceRun)
        assert counts(swept) == counts(jaxeval.sweep(data, model=model, label=label, device="cpu"))
        assert not data.is_deleted()
        assert not scores.is_deleted()

    def test_narrow_types_cross_as_they_are(self):
        data = {f"x{j}": np.arange(j, j + 100, dtype=np.int16) for j in range(40)}
        with mock.patch.object(moments, "_sums", wraps=moments._sums) as kernel:
            assert_allclose(jaxeval.fit(data, device=GPU).mean, np.arange(40) + 49.5)
        assert [[column.dtype for column in call.args[0]] for call in kernel.call_args_list] == [[np.int16] * 20] * 2

    def test_outside_scores_keep_their_exact_order(self):
        rng = np.random.default_rng(0)
        odd = [np.inf, -np.inf, np.nan, -np.nan, 0.0, -0.0, 5e-324, -5e-324, 1e-310, 1.7e308, 1, 1 + 2e-16]
        scores = np.where(rng.random(ROWS) < 0.3, rng.choice(odd, ROWS), rng.standard_normal(ROWS).round(3))
        fault = rng.random(ROWS) < 0.3
        for end, data, room in [("high", put(scores), None), ("low", scores, None), ("high", scores, 20 * ROWS)]:
            options = {"anomalous": end, "threshold": [0.0, -0.0, 5e-324, np.inf, -np.inf], "choose": "fpr=0.5"}
            expected = jaxeval.sweep_scores(scores, fault, device="cpu", **options)
            with (
                mock.patch("jaxeval.execution.devices.Device.free_bytes", return_value=room or 200 * ROWS),
                mock.patch("jaxeval.archive.memory.GROUP_ROWS", ROWS // 10),
                mock.patch("jaxeval.archive.tasks.TASK_ROWS", 1),
                mock.patch("jaxeval.archive.tasks._LEAST_TASK_ROWS", 1),
            ):
                found = jaxeval.sweep_scores(data, fault if room else put(fault), device=GPU, **options)
            assert bool(found._curve.tally.spill.spilled) == bool(room)
            assert (counts(found), found.chosen) == (counts(expected), expected.chosen)
            assert found.curve("all").equals(expected.curve("all"))
            assert found.curve(50).equals(expected.curve(50))

    def test_labels_on_the_device_are_checked(self):
        with assert_raises_regex(jaxeval.InputError, "holds -1"):
            jaxeval.sweep_scores(put(np.arange(3.0)), put(np.array([1, 1, -1])), anomalous="low", device=GPU)
        found = jaxeval.sweep_scores(
            put(np.arange(3)), put(np.array([1, 1, -1])), anomalous="high", positive=-1, device=GPU
        )
        assert (found.faults, found.roc_auc) == (1, 1)

    def test_run(self):
        x, fault = readings()
        expected = jaxeval.run(x, label=fault, device="cpu", out=self.folder / "cpu")
        for data in (x, put(x)):
            found = jaxeval.run(data, label=put(fault), device=GPU, out=self.folder / "gpu")
            assert (found.split, counts(found.test)) == (expected.split, counts(expected.test))
            assert_array_equal(
                *(pq.read_table(self.folder / name / "alerts.parquet")["row"] for name in ("cpu", "gpu"))
            )

    @unittest.skipIf(jax.device_count() < 2, "one device")
    def test_several_devices_share_the_work(self):
        count = jax.device_count()
        x, fault = readings(count * 70_000, 2 * count)
        mesh = jax.make_mesh((count,), ("cards",))
        for data, label, used in [
            (x, fault, count),
            (put(x, jax.NamedSharding(mesh, jax.P("cards"))), put(fault, jax.devices()[1]), count),
            (put(x, jax.NamedSharding(mesh, jax.P(None, "cards"))), fault, 1),
            (put(x, jax.devices()[-1]), put(fault, jax.NamedSharding(mesh, jax.P())), 1),
        ]:
            with (
                mock.patch("jaxeval.archive.memory.GROUP_ROWS", 70_000),
                mock.patch("jaxeval.archive.tasks.TASK_ROWS", 1),
            ):
                found = self.check(data, x, label, fault)
            assert (f"{count} × " in found.hardware["device"]) == (used > 1)

    def test_other_libraries_arrays_are_shared(self):
        class Foreign:
            """What a CUDA library's array shows of itself."""

            __cuda_array_interface__ = None

            def __init__(self, array):
                self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

        x, fault = readings()
        self.check(Foreign(put(x.astype(np.float64))), x, Foreign(put(fault)), fault)

    def check_library(self, name, move):
        if importlib.util.find_spec(name) is None:
            self.skipTest(f"no {name}")
        x, fault = readings()
        library = importlib.import_module(name)
        self.check(move(library, x), x, move(library, fault), fault)

    @real_only
    def test_pytorch(self):
        self.check_library("torch", lambda torch, array: torch.from_numpy(array).cuda())

    @real_only
    def test_cupy(self):
        self.check_library("cupy", lambda cupy, array: cupy.asarray(array))

    @real_only
    def test_auto_follows_the_data(self):
        x, _ = readings(1000)
        assert [jaxeval.fit(data).hardware["device"][:3] for data in (x, put(x))] == ["cpu", "gpu"]

    @real_only
    def test_the_cli_names_the_card_and_does_not_reserve_it(self):
        script = """if True:
            import atexit, sys, jax, jaxeval.cli.main
            atexit.register(lambda: print(jax.devices()[0].memory_stats()["pool_bytes"], file=sys.stderr))
            jaxeval.cli.main.main()
        """
        words = ["run", Path(__file__).parent.parent / "data", "--label", "fault", "--device", "gpu", "--json"]
        environment = {name: value for name, value in os.environ.items() if "PREALLOCATE" not in name}
        done = subprocess.run([sys.executable, "-c", script, *words], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert jax.devices()[0].device_kind in json.loads(done.stdout)["device"]
        assert int(done.stderr.split()[-1]) < 1e9


if __name__ == "__main__":
    jax.devices("gpu")
    unittest.main(verbosity=2)
