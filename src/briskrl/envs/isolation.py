"""Gives each instance of an environment a working folder and global generators of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium

from briskrl.system import process_state
from briskrl.system.process_state import Snapshot
from briskrl.system.watchdog import watched

_FIRST_CALLS = 64  # for which all parts are swapped, at 200 us each, to see which are used


class Isolated(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Swaps the instance's own `parts` of the process's state in for each call.

    An episode's seed also seeds those generators, so it repeats on any worker and on resuming.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], own: Snapshot, parts: tuple[str, ...]) -> None:
        """`own` is the state that its constructor left. With no `parts`, it finds out which."""
        super().__init__(env)
        self._own = own
        # While it was made or observed, or in its first calls.
        self._used = {"folder"} if Path(own["folder"]) != Path.cwd() else set()
        self._calls_to_watch = 0 if parts else _FIRST_CALLS
        self.parts = parts or tuple(own)
        self._unswapped: tuple[str, ...] = ()  # but still seeded, in case it turns to them later

    def reset(self, **options: Any) -> Any:
        def seeded() -> Any:
            if (seed := options.get("seed")) is not None:
                process_state.reseed(self.parts + self._unswapped, seed)
            return self._watch(self.env.reset, **options)

        return self.isolate(seeded)

    def step(self, action: Any) -> Any:
        if self._calls_to_watch:
            return self.isolate(self._watch, self.env.step, action)
        return self.isolate(self.env.step, action) if self.parts else self.env.step(action)

    def _watch(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if not self._calls_to_watch:
            return method(*arguments, **options)
        before, result = process_state.take(self.parts), method(*arguments, **options)
        after, self._calls_to_watch = process_state.take(self.parts), self._calls_to_watch - 1
        self._used |= {name for name in after if after[name] != before[name]}
        if not self._calls_to_watch:
            self.parts = tuple(name for name in after if name in self._used)
            self._unswapped = tuple(name for name in after if name not in self.parts)
        return result

    @watched
    def render(self) -> Any:
        return self.isolate(self.env.render)

    @watched
    def close(self) -> None:
        self.isolate(self.env.close)

    @contextmanager
    def observed(self) -> Iterator[None]:
        """Afterwards, only the parts that it has used are swapped, since each costs some time."""
        outer = process_state.take(process_state.all_parts())
        process_state.put(self._own)
        before, self.parts, self._calls_to_watch = process_state.take(outer), (), 0
        self._unswapped = ()
        try:
            yield
        finally:
            self._own = after = process_state.take(outer)
            process_state.put(outer)
            self._used |= {name for name in after if after[name] != before[name]}
            self.parts = tuple(name for name in after if name in self._used)

    def isolate(self, method: Callable[..., Any], *arguments: Any) -> Any:
        outer = process_state.take(self.parts)
        process_state.put({name: self._own[name] for name in self.parts if name in self._own})
        try:
            return method(*arguments)
        finally:
            self._own |= process_state.take(outer)
            # A part that has just stopped being swapped keeps this episode's seeded stream.
            process_state.put({name: outer[name] for name in outer if name not in self._unswapped})
