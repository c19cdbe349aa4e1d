"""Reports in headless Chromium, opened as local files."""

import shutil
from contextlib import contextmanager

import numpy as np
import pyarrow.parquet as pq
import pytest
from pages import DEVICES, FEATURES, LABEL, odd_fleet

import jaxeval
from jaxeval.report.text import percent, safe, span

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
SETTLED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@pytest.fixture(scope="module")
def opened():
    """Opens a folder's report, and checks afterwards that it logged no error and asked for nothing else."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)

        @contextmanager
        def opened(folder, width=1280):
            page, errors, requests = browser.new_page(viewport={"width": width, "height": 800}), [], []
            page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(address := (folder / "report.html").as_uri())
            page.evaluate(SETTLED)
            yield page
            page.close()
            assert (errors, requests) == ([], [address])

        yield opened
        browser.close()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    pq.write_table(odd_fleet(), folder / "data.parquet")
    options = {"label": LABEL, "group": "device", "time": "time", "kind": "diagonal", "transform": "auto"}
    return folder, jaxeval.run(folder / "data.parquet", out=folder, **options)


def shown(page):
    return page.evaluate("Object.fromEntries(all('[data-show]').map((each) => [each.dataset.show, each.textContent]))")


def chart(page, name):
    """As Plotly has drawn it."""
    page.evaluate(SETTLED)
    return page.eval_on_selector(f"[data-chart^='{name}'] .plot", "({ data, layout }) => ({ data, layout })")


def markers(page, name):
    return [each[axis][0] for each in chart(page, name)["data"] if each["mode"] == "markers" for axis in "xy"]


def threshold_of(page):
    return float(page.inner_text(".explorer pre").split("--threshold ")[1].split()[0])


def test_both_controls_give_the_numbers_that_python_does(opened, run):
    folder, result = run
    with opened(folder) as page:
        assert threshold_of(page) == result.model.threshold
        line = chart(page, "scores")["layout"]["shapes"][1]["x0"]
        page.click("[name=counted]", force=True)
        page.focus("[name=threshold]")
        for _ in range(9):
            page.keyboard.press("ArrowRight")
        (ledger,), words = result.validation.at(threshold_of(page)), shown(page)
        assert ledger.fp > result.validation.chosen.fp
        assert [words[name] for name in ("tp", "fp", "fn", "tn")] == [f"{count:,}" for count in ledger.counts]
        for name in ("precision", "recall", "fpr", "accuracy"):
            assert (words[name], words[f"{name}_interval"]) == (
                percent(ledger.figure(name)),
                span(ledger.intervals[name]),
            )
        assert f"{ledger.events['caught']} of {ledger.events['total']} incidents caught" in words["pager"]
        assert [page.locator(f".dots .{kind}").count() for kind in ("real", "false")] == [ledger.tp, ledger.fp]
        assert markers(page, "roc") == [ledger.fpr, ledger.recall]
        false = ledger.events["false_episodes"] / result.validation.time["days"]
        assert markers(page, "incidents") == [false, ledger.events["recall"]]
        assert chart(page, "scores")["layout"]["shapes"][1]["x0"] > line
        assert chart(page, "pair")["data"][-1]["contours"]["start"] == ledger.threshold

        def check(rate):
            expected, words = ledger.projected(rate), shown(page)
            assert [words["precision"], words["accuracy"]] == [percent(expected[n]) for n in ("precision", "accuracy")]
            assert words["precision_interval"] == span(expected["intervals"]["precision"])
            assert (words["recall"], words["tp_counted"]) == (percent(ledger.recall), f"counted {ledger.tp}")
            assert float(words["tp"]) == pytest.approx(rate * ledger.recall * sum(ledger.counts), rel=0.05)
            assert page.locator(".dots .real").count() == round(100 * expected["precision"])
            assert markers(page, "precision_recall") == pytest.approx([ledger.recall, expected["precision"]])
            assert markers(page, "base_rate") == pytest.approx([rate, expected["precision"]])
            assert markers(page, "threshold")[1::2] == pytest.approx(
                [expected["precision"], ledger.recall, expected["f1"]]
            )

        page.fill("[name=percent]", "0.37")
        check(0.0037)
        page.press("[name=base_rate]", "End")
        check(0.5)
        page.press("[name=threshold]", "Home")
        assert (shown(page)["precision"], page.locator(".dots i").count()) == ("undefined", 0)
        page.press("[name=reset]", "Enter")
        assert threshold_of(page) == result.model.threshold


def test_names_stay_text_on_a_phone_and_on_paper(opened, run):
    with opened(run[0], 390) as page:
        labels = page.locator("[data-chart=timeline] .ytick").all_text_contents()
        assert sorted(label[:8] for label in labels) == sorted(safe(name)[:8] for name in DEVICES)
        assert any(label.endswith("%{y}") for label in labels)
        for name in FEATURES[1:]:
            page.locator("select").last.select_option(label=name)
            page.evaluate(SETTLED)
            assert name in page.locator("[data-chart^='feature.'] .xtitle:visible").all_text_contents()
        assert all(safe(name) in page.inner_text("main") for name in FEATURES + DEVICES)
        assert page.evaluate("[window.broken, all('main img, main a').length]") == [None, 0]
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.pdf().startswith(b"%PDF")


def test_weights_and_high_scores_in_a_comparison(opened, tmp_path):
    rng = np.random.default_rng(0)
    fault = rng.random(2000) < 0.05
    data = {"y": fault, "w": np.where(fault, 1.0, 3), "good": rng.normal(3 * fault), "poor": rng.normal(1 * fault)}
    data["poor"][:2] = np.inf, -np.inf
    result = jaxeval.compare(data, label="y", score=["poor:high", "good:high"], weight="w", out=tmp_path)
    with opened(tmp_path) as page:
        assert page.inner_text("h1") == "good:high finds faults best, by more than noise."
        page.select_option("select", "poor:high")
        page.press("[name=threshold]:visible", "ArrowRight")
        command = page.inner_text(".explorer pre:visible")
        (ledger,) = eval(command, {"jaxeval": jaxeval, "data": data}).points
        assert ledger == result.detectors["poor:high"].at(ledger.threshold)[0]
        assert ledger.fp + ledger.tp > sum(result.detectors["poor:high"].chosen.counts[:2])
        words = shown(page)
        assert (words["precision"], words["tn"]) == (percent(ledger.precision), f"{ledger.weighted.tn:,.0f}")
        assert markers(page, "poor:high.roc") == [ledger.fpr, ledger.recall]


@pytest.mark.parametrize("labels", [None, np.zeros(300, bool)])
def test_undefined_ratios_read_as_undefined(opened, tmp_path, labels):
    jaxeval.sweep_scores(np.arange(300.0), labels, anomalous="low", choose="fpr=0.01", out=tmp_path)
    with opened(tmp_path) as page:
        words = shown(page)
        assert words["sentence"].startswith(
            "3 of 300 windows alert" if labels is None else "1% of healthy windows alert"
        )
        assert words.get("recall") == (None if labels is None else "undefined")
        assert not any(word in page.inner_text("main") for word in ("NaN", "null", "None"))
