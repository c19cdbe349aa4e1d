"""The examples in the docs run, and their links lead somewhere."""

import re
import shlex
import shutil

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
#: The commands of the others need a cluster, a GPU or data that is not shipped.
_RUN = ("guide", "backtests", "report", "reference")


@pytest.mark.parametrize("page", ["README.md", "data/README.md", *(f"docs/{name}.md" for name in _RUN)])
def test_examples_run(page, cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    commands = 0
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, {})
            commands += 1
        for line in re.findall(r"^jaxeval (.*)", code, re.MULTILINE):
            done = cli(*shlex.split(line, comments=True))
            assert done.exit_code == 0, (line, done.stderr)
            commands += 1
    assert commands


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = (page.parent / path if path else page).read_text("utf-8", "replace")
            headings = [re.sub(r"[^\w -]", "", line).strip().lower() for line in re.findall(r"^#+ (.*)", target, re.M)]
            assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings], (page, anchor)
