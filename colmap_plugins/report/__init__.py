"""One self-contained HTML page about a database's match graph and its models."""

from colmap_plugins.report.page import write_report

__all__ = ["write_report"]
