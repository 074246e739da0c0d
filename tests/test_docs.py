"""The manual's examples run, its links lead somewhere, and the names that it gives exist."""

import pkgutil
import re
from pathlib import Path

import pytest

import jaxvb

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A TOML block whose first line names a file is that file.
    for text, name in re.findall(r"^```toml\n(# (\S+\.toml)\n.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M):
        Path(name).write_text(text, encoding="utf-8")
    names = {"__name__": "__main__"}
    for block in blocks(page):
        exec(compile(block, str(page), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in jaxvb.__all__ if not re.search(rf"`{name}\b", text)] == []


def test_each_equation_maps_to_code_that_exists():
    text = (ROOT / "docs" / "mathematics.md").read_text(encoding="utf-8")
    names = re.findall(r"`((?:model|inference|detectors|evaluation|numerics)\.[\w.]+)`", text)
    assert len(names) > 20
    for name in names:
        pkgutil.resolve_name(f"jaxvb.{name}")
