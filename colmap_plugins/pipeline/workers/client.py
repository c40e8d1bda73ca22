"""The connection to a Dask scheduler, and sending plugins to its workers."""

import inspect
import logging
import sys
import sysconfig
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

from colmap_plugins.errors import ColmapPluginsError, InputError, PluginError
from colmap_plugins.pipeline.plugins.calling import Hooks

try:
    import cloudpickle
    import dask
    import distributed
except ImportError as error:
    raise InputError('a scheduler needs Dask: in the project\'s folder, run pip install ".[dask]"') from error

logger = logging.getLogger(__name__)
_CONNECT_SECONDS = 10  # a third of Dask's own wait, so that a mistyped address fails soon
_CENSUS_SECONDS = 1.0  # between counts of the workers, each of which is a call to the scheduler
MAX_RUNS_ON_A_WORKER = 2  # a killed coordinator cannot ask for what it left there to be dropped


def connect(address: Any) -> AbstractContextManager[distributed.Client]:
    """A client that is closed afterwards, unless it is the caller's own."""
    if isinstance(address, distributed.Client):
        return nullcontext(address)
    if not (isinstance(address, str) and address.strip()):  # Dask would start a cluster of its own
        raise InputError(f"scheduler must be an address or a distributed.Client, not {address!r}")
    try:
        return closing(distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from error


class Cluster:
    """One stage's use of a client. `saved` names what is safe if the cluster fails."""

    def __init__(self, client: distributed.Client, saved: str) -> None:
        self._client, self._saved = client, saved
        self._workers: dict[str, dict[str, Any]] = {}
        self._census_time, self._is_waiting = -_CENSUS_SECONDS, False

    def workers(self) -> dict[str, dict[str, Any]]:
        """What Dask has lately said of each, by address."""
        if time.monotonic() > self._census_time + _CENSUS_SECONDS:
            self._check_connection()
            self._workers = self._client.scheduler_info(n_workers=-1)["workers"]
            if not (self._workers or self._is_waiting):
                logger.warning("Waiting for a worker to join the Dask scheduler.")
            self._census_time, self._is_waiting = time.monotonic(), not self._workers
        return self._workers

    def submit(self, function: Callable, payload: bytes, address: str | None = None) -> distributed.Future:
        """The argument is bytes, since Dask would search any other for futures."""
        self._check_connection()
        place = {"workers": address, "allow_other_workers": True} if address else {}
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            return self._client.submit(function, payload, pure=False, **place)

    def result(self, remote: distributed.Future) -> Any:
        try:
            return remote.result()
        except ColmapPluginsError:
            raise
        except BaseException as error:  # a cancelled task raises no ordinary exception
            raise ColmapPluginsError(f"the cluster failed: {error!r}; {self._saved} are saved") from error

    def tell_all(self, function: Callable, payload: bytes) -> None:
        if self._client.status == "running":
            for address in self._workers:
                distributed.fire_and_forget(self.submit(function, payload, address))

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise ColmapPluginsError(
                f"the connection to the Dask scheduler was lost; {self._saved} are saved"
            )


def pickle_hooks(hooks: Hooks, names: Sequence[str]) -> bytes:
    """Only the plugins of these hooks go to the workers. One that is not installed takes its code along."""
    plugins = hooks.plugins_of(names)
    for plugin in plugins:
        module = (
            plugin.hooks if inspect.ismodule(plugin.hooks) else sys.modules[type(plugin.hooks).__module__]
        )
        is_installed = (getattr(module, "__file__", None) or "").startswith(sysconfig.get_path("purelib"))
        if (
            plugin.origin == "given"
            and not is_installed
            and module.__name__.split(".")[0] != "colmap_plugins"
        ):
            cloudpickle.register_pickle_by_value(module)
        try:
            cloudpickle.dumps(plugin.hooks)
        except Exception as error:
            raise PluginError(f"plugin {plugin.name!r} cannot be sent to the cluster: {error}") from error
    return cloudpickle.dumps(Hooks(plugins))
