"""Reading a report without a browser, and data whose names are meant to be mistaken for markup."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa

FEATURES = ["</script><script>window.broken=1</script>", "温度 [bold red]\"x\" 'y'", "<b>%{x}</b> $a$ &amp;"]
DEVICES = ["<img src=x onerror=broken=1>", "[/]机房　%{y}", "<a href='x'>{{7*7}}"]
LABEL = "it's <i>bad　$HOME"


def odd_fleet(count=1500):
    """Three devices with five-minute windows, a skewed feature, and an incident in every 50 windows."""
    rng, step = np.random.default_rng(0), np.arange(count) // 3
    fault = (step + 17 * (np.arange(count) % 3)) % 50 < 2
    z = rng.standard_normal((3, count)) * np.where(fault, 3.5, 1)
    columns = dict(zip(FEATURES, [z[0], np.exp(z[1]), z[2] + z[0]], strict=True))
    time = pa.array(1_800_000_000 + 300 * step, pa.timestamp("s"))
    return pa.table(columns | {"time": time, "device": DEVICES * (count // 3), LABEL: fault})


class Report:
    def __init__(self, folder):
        self.source = (Path(folder) / "report.html").read_text("utf-8")
        self.main = self.source[self.source.index("<main>") : self.source.index("</main>")]
        self.text = " ".join(html.unescape(re.sub(r"(?s)<script.*?</script>|<[^>]*>", " ", self.main)).split())
        self.headline = html.unescape(re.search("<h1>(.*)</h1>", self.main)[1])
        self.explorers = [*map(json.loads, re.findall(r'class="explorer">\s*<script[^>]*>(.*?)</script>', self.main))]
        *self.commands, self.repeat = map(html.unescape, re.findall("<pre>([^<]+)</pre>", self.main))
