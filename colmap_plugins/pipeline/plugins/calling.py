"""Calling hooks one plugin at a time, so that results can be chained and a fault has a name."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pluggy

from colmap_plugins import hookspecs
from colmap_plugins.errors import ColmapPluginsError, PluginError
from colmap_plugins.options import did_you_mean
from colmap_plugins.pipeline.plugins.loading import Plugin

_COPIED_ARGUMENTS = {"pairs", "matches", "geometry"}


class Implementation(NamedTuple):
    """One plugin's implementation of one hook, inside any wrappers of that hook."""

    plugin: str
    hook: str
    caller: pluggy.HookCaller
    is_trusted: bool  # built in and not wrapped: its results need no checking
    #: The same for a whole `Chunk`, which is a trusted plugin's method of the hook's name plus `_in`.
    in_chunk: Callable[..., Any] | None = None

    def call(self, check: Callable[[Any], Any] | None = None, **arguments: Any) -> Any:
        """The result, after `check` has validated and converted it, or None."""
        if self.is_trusted:
            return self._call(arguments)
        # What a plugin changes in place must not reach a kernel or the database unchecked.
        arguments |= {name: copy.deepcopy(arguments[name]) for name in _COPIED_ARGUMENTS & arguments.keys()}
        with self.blame():
            result = self._call(arguments)
            return check(result) if check and result is not None else result

    def _call(self, arguments: dict[str, Any]) -> Any:
        result = self.caller(**arguments)
        if self.caller.spec and self.caller.spec.opts["firstresult"]:
            return result
        return result[0] if result else None

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Name this plugin in whatever goes wrong inside the block."""
        try:
            yield
        except Exception as error:
            if self.is_trusted or isinstance(error, ColmapPluginsError | MemoryError):
                raise
            cause = f"it returned {error}" if isinstance(error, InvalidResult) else repr(error)
            raise PluginError(f"plugin {self.plugin!r} failed in {self.hook}: {cause}") from error


class InvalidResult(Exception):
    """Raised by a check, with a description of what the hook returned."""


class Hooks:
    """The implementations of each hook, in call order."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self.plugins = plugins
        manager = self._manager = pluggy.PluginManager(hookspecs.PROJECT)
        manager.add_hookspecs(hookspecs)
        names = list(vars(manager.hook))
        for plugin in reversed(plugins):  # pluggy calls the last registered first
            _register(manager, plugin, names)
        builtins = {plugin.name for plugin in plugins if plugin.is_builtin}
        self._implementations: dict[str, list[Implementation]] = {}
        self._users: dict[str, set[str]] = {}
        for name in names:
            found = getattr(manager.hook, name).get_hookimpls()[::-1]
            plain = [each for each in found if not (each.wrapper or each.hookwrapper)]
            wrappers = [each.plugin_name for each in found if each not in plain]
            self._users[name] = {each.plugin_name for each in found}
            self._implementations[name] = [
                Implementation(
                    " around ".join([*wrappers, each.plugin_name]),
                    name,
                    manager.subset_hook_caller(name, [other.plugin for other in plain if other is not each]),
                    is_trusted := each.plugin_name in builtins and not wrappers,
                    getattr(each.plugin, f"{name}_in", None) if is_trusted else None,
                )
                for each in plain
            ]
            if wrappers and not plain:
                alone = Implementation(" around ".join(wrappers), name, getattr(manager.hook, name), False)
                self._implementations[name] = [alone]

    def rest(self) -> None:
        """Let the built-in plugins free the memory and processes that a stage needed."""
        for plugin in self.plugins:
            if plugin.is_builtin and hasattr(plugin.hooks, "close"):
                plugin.hooks.close()

    def close(self) -> None:
        """Let go of the plugins. In pluggy's reference cycles, their open files might never be flushed."""
        for plugin in self.plugins:
            self._manager.unregister(name=plugin.name)
        self.plugins, self._implementations = [], {hook: [] for hook in self._implementations}

    def __getitem__(self, hook: str) -> list[Implementation]:
        return self._implementations[hook]

    def are_trusted(self, *hooks: str) -> bool:
        """Whether no user's plugin has a say in these."""
        return all(each.is_trusted for hook in hooks for each in self[hook])

    def plugins_of(self, hooks: Iterable[str]) -> list[Plugin]:
        needed = set().union(*(self._users[hook] for hook in hooks))
        return [plugin for plugin in self.plugins if plugin.name in needed]

    def __reduce__(self) -> tuple:
        return Hooks, (self.plugins,)

    def implemented_by(self, plugin: str) -> list[str]:
        return [hook for hook, users in self._users.items() if plugin in users]

    def first(
        self,
        hook: str,
        check: Callable[[Any], Any] | None = None,
        *,
        is_required: bool = True,
        **arguments: Any,
    ) -> Any:
        """The first answer to a hook that replaces."""
        for implementation in self[hook]:
            if (result := implementation.call(check, **arguments)) is not None:
                return result
        if is_required:
            raise PluginError(f"no plugin answered {hook}")
        return None

    def notify(self, hook: str, **arguments: Any) -> None:
        for implementation in self[hook]:
            implementation.call(**arguments)


def _register(manager: pluggy.PluginManager, plugin: Plugin, hook_names: list[str]) -> None:
    try:
        manager.register(plugin.hooks, plugin.name)
    except pluggy.PluginValidationError as error:
        raise PluginError(" ".join(str(error).split())) from error
    callers = manager.get_hookcallers(plugin.hooks)
    if not callers:
        raise PluginError(f"plugin {plugin.name!r} has no function marked with @colmap_plugins.hookimpl")
    for caller in callers:
        if not caller.has_spec() and not all(each.optionalhook for each in caller.get_hookimpls()):
            advice = did_you_mean(caller.name, hook_names)
            raise PluginError(f"plugin {plugin.name!r} implements the unknown hook {caller.name!r}{advice}")
