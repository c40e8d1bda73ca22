import dataclasses
import re
import shlex
from pathlib import Path

import pytest

import colmap_plugins as cp
from colmap_plugins.cli.main import cli

import synthetic
from photos import photos  # noqa: F401

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples_run(page, database, photos, monkeypatch):  # noqa: F811
    (database.parent / "photos").symlink_to(photos)
    cp.match(database)
    monkeypatch.chdir(database.parent)
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), namespace)
    assert synthetic.query(database, "PRAGMA integrity_check") == [("ok",)]


def test_shell_examples_name_real_flags():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    calls = [
        shlex.split(line.split(" > ")[0], comments=True)[1:]
        for line in lines
        if line.startswith("colmap-plugins ")
    ]
    ours = [call for call in calls if call[0] in cli.commands]
    assert len(ours) > 10
    for name, *arguments in ours:
        cli.commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text(encoding="utf-8")
    ):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize(
    ("kind", "page"),
    [
        *((kind, "docs/options.md") for kind in (cp.ExtractOptions, cp.MatchOptions, cp.MapOptions)),
        (cp.Summary, "docs/python.md"),
    ],
)
def test_every_field_is_documented(kind, page):
    text = PAGES[page].read_text(encoding="utf-8")
    assert [field.name for field in dataclasses.fields(kind) if f"`{field.name}`" not in text] == []


def test_every_public_name_loads():
    assert all(getattr(cp, name) for name in cp.__all__)
