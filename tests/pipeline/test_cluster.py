import os
import shutil
import socket
import sys
import threading

import cv2
import numpy as np
import pytest
from distributed import Client, LocalCluster

import colmap_plugins as cp

import synthetic
from photos import photos  # noqa: F401
from synthetic import collection, pair_tables

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(scope="module")
def client():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**settings) as cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


def local_and_remote(tmp_path, views):
    local = synthetic.write_database(tmp_path / "local.db", views)
    remote = shutil.copy(local, tmp_path / "remote.db")
    cp.match(local)
    return local, remote


def write_plugin(folder, body):
    path = folder / "mine.py"
    path.write_text(
        "import os, time, colmap_plugins as cp\n"
        f"@cp.hookimpl\ndef refine_matches(features1, matches):\n    {body}\n"
    )
    return path


@pytest.mark.parametrize("memory", [None, "2MiB"])
def test_workers_write_the_tables_of_a_local_run(tmp_path, client, memory):
    local, remote = local_and_remote(tmp_path, collection()[:14] if memory else collection())
    cp.match(remote, scheduler=client, memory=memory)
    assert pair_tables(remote) == pair_tables(local)
    assert client.status == "running"


def test_a_plugin_file_runs_on_workers_that_keep_their_images(database, tmp_path, client, command):
    log = tmp_path / "log"
    body = (
        "features1.derive(note)\n"
        f"def note(f): open({str(log)!r}, 'a').write(f'{{os.getpid()}} {{f.image.name}}\\n')"
    )
    result = command(
        "match", database, "--scheduler", client.scheduler.address, "--plugin", write_plugin(tmp_path, body)
    )
    assert "15 verified" in result.stdout, result.stderr
    lines = log.read_text().splitlines()
    assert len(lines) == len(set(lines))
    assert {int(line.split()[0]) for line in lines} == set(client.run(os.getpid).values())


def test_workers_extract_what_threads_do(photos, tmp_path, client):  # noqa: F811
    folder, log = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "log"
    (folder / "cut.jpg").write_bytes((photos / "0000.jpg").read_bytes()[:3000])
    cv2.imwrite(tmp_path / "mask.png", np.tri(240, 320, dtype=np.uint8))
    (tmp_path / "mine.py").write_text(
        "import os, colmap_plugins as cp\n@cp.hookimpl\n"
        f"def extract_features(): open({str(log)!r}, 'a').write(f'{{os.getpid()}} ')\n"
    )
    options = {"camera_mask": tmp_path / "mask.png"}
    local = cp.extract(folder, tmp_path / "local.db", **options)
    remote = cp.extract(
        folder, tmp_path / "remote.db", scheduler=client, plugins=[tmp_path / "mine.py"], **options
    )
    assert remote.left_out == local.left_out != {}
    for table in "images", "keypoints", "descriptors":
        rows = [
            synthetic.query(tmp_path / name, f"SELECT * FROM {table}") for name in ("local.db", "remote.db")
        ]
        assert rows[0] == rows[1] and len(rows[0]) == 4
    assert {*map(int, log.read_text().split())} <= {*client.run(os.getpid).values()}


def test_a_worker_may_die_and_another_join(tmp_path, client):
    local, remote = local_and_remote(tmp_path, synthetic.orbit(30, 300))
    marker, before = tmp_path / "died", set(client.nthreads())
    body = (
        f"time.sleep(0.02)\n    if features1.image.image_id == 5 and not os.path.exists({str(marker)!r}):\n"
        f"        open({str(marker)!r}, 'w').close(); os.kill(os.getpid(), 9)"
    )
    cp.match(remote, scheduler=client, plugins=[write_plugin(tmp_path, body)])
    assert marker.exists() and pair_tables(remote) == pair_tables(local)
    client.wait_for_workers(2)
    assert set(client.nthreads()) != before


def test_a_plugins_fault_on_a_worker_is_named(database, tmp_path, client):
    with pytest.raises(cp.PluginError, match="'mine' failed in refine_matches: ZeroDivisionError"):
        cp.match(database, scheduler=client, plugins=[write_plugin(tmp_path, "1 / 0")])
    assert pair_tables(database) == [[], []]


def test_a_plugin_that_cannot_travel_is_named(database, client):
    class Locked:
        lock = threading.Lock()

        @cp.hookimpl
        def refine_matches(self):
            return None

    with pytest.raises(cp.PluginError, match="'Locked' cannot be sent"):
        cp.match(database, scheduler=client, plugins=[Locked])


def test_a_scheduler_that_does_not_answer_is_named(database, monkeypatch):
    monkeypatch.setattr("colmap_plugins.pipeline.workers.client._CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        with pytest.raises(cp.InputError, match="no Dask scheduler answers"):
            cp.match(database, scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


def test_without_dask_the_error_gives_the_install_command(database, monkeypatch):
    monkeypatch.delitem(sys.modules, "colmap_plugins.pipeline.workers.client", raising=False)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(cp.InputError, match=r'pip install "\.\[dask\]"'):
        cp.match(database, scheduler="")
