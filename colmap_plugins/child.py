"""Calling an object that lives in a child process.

This file is also the child's script, so it imports nothing of the package: a child starts in milliseconds.
"""

from __future__ import annotations

import importlib
import os
import pickle
import signal
import sys
from contextlib import suppress

TYPE_CHECKING = False  # importing typing would slow the child's start
if TYPE_CHECKING:
    from typing import Any


class ChildDied(Exception):
    """The child crashed or was killed during a call. The next call starts another."""


class Child:
    """An instance of `kind` in a process of its own, which starts on first use. For one thread at a time.

    With `is_bare`, the file that defines `kind` is imported without its package, and sees only the
    standard library.
    """

    def __init__(self, kind: type, *arguments: Any, is_bare: bool = False) -> None:
        folders, module = sys.path, kind.__module__
        if is_bare:
            folders, module = [*sys.modules[module.rpartition(".")[0]].__path__], module.rpartition(".")[2]
        self._request = folders, module, kind.__name__, arguments
        self._words = [sys.executable, *(["-I", "-S"] if is_bare else ["-P"]), __file__]
        self._process: Any = None

    def call(self, method: str, *arguments: Any) -> Any:
        """What the method returns or raises."""
        try:
            if self._process is None:
                from subprocess import DEVNULL, PIPE, Popen

                self._process = Popen(self._words, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
                self._send(self._request)
            self._send((method, arguments))
            result, error = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError) as broken:
            raise ChildDied(f"its process ended with status {self.close()}") from broken
        except BaseException:  # an interrupt leaves half a message in a pipe
            self.kill()
            self.close()
            raise
        if error is not None:
            raise error
        return result

    def _send(self, message: Any) -> None:
        pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
        self._process.stdin.flush()

    def kill(self) -> None:
        """End the call under way, which may be another thread's."""
        if process := self._process:
            process.kill()

    def close(self) -> int | None:
        """Let the child end, and return its exit status."""
        process, self._process = self._process, None
        if process is None:
            return None
        with suppress(BrokenPipeError), process:  # which closes the pipes
            pickle.dump(None, process.stdin)  # a fork of this process would keep the pipe open
        return process.wait()


def _serve() -> None:
    for name in signal.SIGINT, signal.SIGTERM:  # the parent still has work to finish, and then ends us
        signal.signal(name, signal.SIG_IGN)
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the answers
    folders, module, kind, settings = pickle.load(requests)
    sys.path[:0] = folders
    instance: Any = None
    answer: tuple[Any, Exception | None]
    while request := pickle.load(requests):
        try:
            instance = instance or getattr(importlib.import_module(module), kind)(*settings)
            answer = getattr(instance, request[0])(*request[1]), None
        except Exception as error:
            answer = None, error
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
    os._exit(0)  # the parent is waiting, and has had all that matters


if __name__ == "__main__":
    _serve()
