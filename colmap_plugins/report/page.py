"""Filling the page's template."""

import os
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from colmap_plugins.errors import InputError
from colmap_plugins.formats.database import Database
from colmap_plugins.graph.analysis import Analysis
from colmap_plugins.graph.verdict import Verdict, count, judge
from colmap_plugins.outputs import check_output, replacing
from colmap_plugins.report.data import PageData

MAX_NUM_IMAGES = 100_000  # each has a row in the page, which a browser must hold whole
_MAX_LISTED = 100  # of a finding's items, and of the groups


def write_report(
    database: str | os.PathLike,
    output: str | os.PathLike,
    *,
    images: str | os.PathLike | None = None,
    overwrite: bool = False,
) -> Verdict:
    """Write an HTML page about a database, which is only read, and return the page's verdict.

    `images` is the folder that features were extracted from; with it the page shows the photos.
    """
    output, folder = Path(output), None if images is None else Path(images)
    if output.suffix.lower() not in (".html", ".htm") or output.is_dir():
        raise InputError(f"{output} must be a file name that ends in .html")
    if folder is not None and not folder.is_dir():
        raise InputError(f"{folder} is not a folder of images")
    check_output(output, overwrite=overwrite, inputs=[Path(database)])
    with Database(database) as opened:
        if len(opened.images) > MAX_NUM_IMAGES:
            raise InputError(
                f"{database} has more images than a report's limit of {MAX_NUM_IMAGES:,}; "
                "`colmap-plugins graph` prints the same verdict"
            )
        with replacing(output, overwrite=overwrite) as scratch:
            analysis = Analysis(opened)
            verdict = judge(analysis)
            scratch.write_text(_render(analysis, verdict, folder), encoding="utf-8", errors="replace")
    return verdict


def _render(analysis: Analysis, verdict: Verdict, folder: Path | None) -> str:
    findings = (*verdict.actions, *verdict.findings)
    featured = [tuple(item.images) for finding in findings for item in finding.items[:_MAX_LISTED]]
    featured += [cut.links[0] for cut in analysis.cuts[:_MAX_LISTED]]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("colmap_plugins.report", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {"counted": count, "number": "{:,}".format}
    return environment.get_template("report.html.jinja").render(
        analysis=analysis,
        verdict=verdict,
        data=PageData(analysis, folder, featured),
        max_listed=_MAX_LISTED,
        plotly=get_plotlyjs(),
    )
