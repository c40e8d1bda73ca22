"""Filling the page's template."""

from __future__ import annotations

import os
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from plotly.offline import get_plotlyjs

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database import Database
from colmap_plugins.graph.analysis import Analysis
from colmap_plugins.graph.verdict import judge
from colmap_plugins.outputs import check_output, replacing
from colmap_plugins.report.data import PageData
from colmap_plugins.report.thumbnails import Thumbnails
from colmap_plugins.verdicts import Verdict, count
from colmap_plugins.view_graph import ViewGraph

if TYPE_CHECKING:
    from colmap_plugins.judging.judge import Judgement

MAX_NUM_IMAGES = 100_000  # each has a row in the page, which a browser must hold whole
_MAX_LISTED = 100  # of a finding's items, and of the components


def write_report(
    database: str | os.PathLike,
    output: str | os.PathLike,
    *,
    images: str | os.PathLike | None = None,
    model: str | os.PathLike | None = None,
    overwrite: bool = False,
) -> Verdict:
    """Write an HTML page about a database, which is only read, and return the page's verdict.

    `images` is the folder that features were extracted from; with it the page shows the photos. `model` is
    the folder of a model, or of numbered ones. With it the page shows and judges those.
    """
    output, folder = Path(output), None if images is None else Path(images)
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise InputError(f"{output} must be a file name that ends in .html")
    if folder is not None and not folder.is_dir():
        raise InputError(f"{folder} is not a folder of images")
    check_output(output, overwrite=overwrite, inputs=[Path(database)])
    with Database(database) as opened, closing(Thumbnails(folder)) if folder else nullcontext() as photos:
        _check_size(opened)
        judgement = None
        if model is not None:
            from colmap_plugins.formats.model_arrays import find_models
            from colmap_plugins.judging.judge import judge_models

            judgement = judge_models(ViewGraph.read(opened), find_models(Path(model)))
        return write_page(opened, output, photos, judgement, overwrite=overwrite)


def write_page(
    database: Database,
    output: Path,
    photos: Thumbnails | None,
    judgement: Judgement | None,
    *,
    overwrite: bool,
) -> Verdict:
    """Without a judgement of models, the verdict is what the links let one expect."""
    _check_size(database)
    with replacing(output, overwrite=overwrite) as scratch:
        analysis = Analysis(database, judgement.graph if judgement else None)
        outlook = judge(analysis)
        verdict = judgement.verdict if judgement else outlook
        titles = {finding.title for finding in verdict.findings} if judgement else set()
        sections = {
            "What the models show": verdict.findings if judgement else [],
            "What to do": verdict.actions,
            "What the links show": [each for each in outlook.findings if each.title not in titles],
        }
        findings = (finding for section in sections.values() for finding in section)
        featured = [tuple(item.images) for finding in findings for item in finding.items[:_MAX_LISTED]]
        featured += [cut.links[0] for cut in analysis.cuts[:_MAX_LISTED]]
        data = PageData(analysis, judgement, photos, featured)
        page = _render(analysis=analysis, verdict=verdict, sections=sections, data=data)
        scratch.write_text(page, encoding="utf-8", errors="replace")
    return verdict


def _check_size(database: Database) -> None:
    if len(database.images) > MAX_NUM_IMAGES:
        raise InputError(
            f"{database.path} has more images than a report's limit of {MAX_NUM_IMAGES:,}; "
            "`colmap-plugins graph` prints the same verdict"
        )


def _render(**values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("colmap_plugins.report", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {"counted": count, "number": "{:,}".format}
    template = environment.get_template("report.html.jinja")
    return template.render(**values, max_listed=_MAX_LISTED, plotly=get_plotlyjs())
