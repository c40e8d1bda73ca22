"""What differs on Windows, as far as another system can show it."""

import importlib.metadata
import os
import platform
import sqlite3
from contextlib import closing
from pathlib import PureWindowsPath
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
from click.testing import CliRunner

from colmap_plugins.cli.colmap.shim import shim
from colmap_plugins.formats.database.connection import sqlite_uri

import synthetic


@pytest.mark.parametrize("path", [r"\\server\share\a b\d.db", r"Z:\100%\#1?.db", r"\\?\UNC\server\d.db"])
def test_a_network_path_names_no_host_and_reaches_sqlite_whole(path, tmp_path, monkeypatch):
    uri = sqlite_uri(PureWindowsPath(path), "mode=rwc")
    assert (urlsplit(uri).netloc, unquote(urlsplit(uri).path)) == ("", str(PureWindowsPath(path)))
    if os.name != "nt":  # where it is one odd file name
        monkeypatch.chdir(tmp_path)
        with closing(sqlite3.connect(uri, uri=True)):
            assert (tmp_path / str(PureWindowsPath(path))).exists()


def test_names_outside_the_consoles_code_page_are_printed(tmp_path, command):
    path = synthetic.write_database(tmp_path / "d.db", synthetic.orbit(2, prefix="写真"))
    console = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "encoding": "utf-8"}
    assert "\\u5199\\u771f0000.jpg" in command("match", path, **console).stdout
    assert command("match", path, "--dry-run", **console).stdout == "写真0000.jpg 写真0001.jpg\n"


def test_flags_in_the_environment_keep_their_backslashes(database, command):
    (database.parent / r"C:\new\pairs.txt").write_text("0000.jpg 0001.jpg\n")
    environment = os.environ | {"COLMAP_PLUGINS_FLAGS": r"--pairs C:\new\pairs.txt"}
    command("exhaustive_matcher", "--database_path", database, env=environment, cwd=database.parent)
    assert list(synthetic.inliers(database)) == [(1, 2)]


def test_the_shim_is_a_copy_of_the_installers_program(tmp_path, monkeypatch):
    launcher = SimpleNamespace(name="colmap-plugins.exe", read_binary=lambda: b"MZ launcher")
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    monkeypatch.setattr(importlib.metadata, "files", lambda _: [launcher])
    assert CliRunner().invoke(shim, [str(tmp_path)]).stdout.startswith('set "PATH=')
    assert (tmp_path / "colmap.exe").read_bytes() == b"MZ launcher"
