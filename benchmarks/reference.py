"""The manual's reference of settings, made from the code's own meanings and defaults."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import msgspec

from briskrl.algorithms import BUILT_IN
from briskrl.run.display import text
from briskrl.settings.layers import Layer
from briskrl.settings.meanings import by_topic
from briskrl.settings.resolve import Request
from briskrl.settings.schema import AgentsSettings

_ATARI = ["image", "atari", "atari_screen"]


@functools.cache
def _defaults(algo: str) -> dict[str, object]:
    """Of the `fast` preset, on a task with no traits. Atari's own are those on Atari."""
    request = Request([Layer({"algo": algo})])
    atari = msgspec.structs.asdict(request.resolve("", _ATARI).atari)
    return atari | msgspec.structs.asdict(AgentsSettings()) | request.resolve("", []).flat()


def _default(key: str) -> str:
    if key in ("env", "algo"):
        return "`ppo`" * (key == "algo")
    owners = defaultdict(list)
    for algo in (algo for algo in BUILT_IN if key in _defaults(algo)):
        owners[text(_defaults(algo)[key])].append(algo)
    usual = max(owners, key=lambda value: len(owners[value]))
    if sum(map(len, owners.values())) < len(BUILT_IN) or len(owners[usual]) < 3:
        usual = ""
    named = [f"`{value}` ({', '.join(algos)})" for value, algos in owners.items() if value != usual]
    return "; ".join([f"`{usual}`"] * bool(usual) + named)


def _table(topic: str) -> Callable[[object], Iterator[Sequence[object]]]:
    def rows(results: object) -> Iterator[Sequence[object]]:
        yield "Setting", "Meaning", "Default"
        for key, meaning in by_topic()[topic].items():
            yield f"`{key}`", meaning, _default(key)

    return rows


TABLES = {f"settings_{topic}": _table(topic) for topic in by_topic()}
