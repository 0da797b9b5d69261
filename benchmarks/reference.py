"""The manual's references of settings and of the Python API, made from the code itself."""

import dataclasses
import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import msgspec

import briskrl
from briskrl.algorithms import BUILT_IN
from briskrl.run.display import text
from briskrl.settings.layers import Layer
from briskrl.settings.meanings import by_topic
from briskrl.settings.resolve import Request
from briskrl.settings.schema import AgentsSettings

_ATARI = ["image", "atari", "atari_screen"]
_WITH_ARGUMENTS = (
    briskrl.train,
    briskrl.load,
    briskrl.evaluate,
    briskrl.tune,
    briskrl.compiled_env,
)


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
    bare = [f"`{usual}`"] * bool(usual)
    return "; ".join(bare + named if "ppo" in owners.get(usual, ()) else named + bare)


def _table(topic: str) -> Callable[[object], Iterator[Sequence[object]]]:
    def rows(results: object) -> Iterator[Sequence[object]]:
        yield "Setting", "Meaning", "Default"
        for key, meaning in by_topic()[topic].items():
            yield f"`{key}`", meaning, _default(key)

    return rows


def _prose(documented: object) -> str:
    """A docstring on one line, without its lists of arguments and errors."""
    return " ".join(
        re.sub(r"(?m)^(Args|Raises):\n(    .*\n?)+", "", inspect.getdoc(documented)).split()
    )


def _call(function: Callable[..., object]) -> str:
    signature = inspect.signature(function)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"`{function.__name__}{inspect.Signature(bare)}`"


def _arguments(function: Callable[..., object]) -> Callable[[object], Iterator[Sequence[object]]]:
    def rows(results: object) -> Iterator[Sequence[object]]:
        yield "Argument", "Meaning"
        listed = inspect.getdoc(function).partition("Args:\n")[2].partition("\n\n")[0]
        for name, meaning in re.findall(r"(?m)^    (\w+): (.*(?:\n        .*)*)", listed):
            yield f"`{name}`", " ".join(meaning.split())

    return rows


def api_functions(results: object) -> Iterator[Sequence[object]]:
    yield "Function", "What it does"
    for name in (
        "train",
        "load",
        "evaluate",
        "diagnose",
        "report",
        "export",
        "tune",
        "compiled_env",
    ):
        function = getattr(briskrl, name)
        is_listed = function in _WITH_ARGUMENTS
        yield f"[`{name}(...)`](#{name})" if is_listed else _call(function), _prose(function)


def api_policy(results: object) -> Iterator[Sequence[object]]:
    yield "Method", "What it does"
    for name, method in vars(briskrl.Policy).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            yield _call(method), _prose(method)


def api_results(results: object) -> Iterator[Sequence[object]]:
    yield "Class", "What it is", "Attributes"
    for name in briskrl.__all__:
        if dataclasses.is_dataclass(kind := getattr(briskrl, name)):
            fields = [field.name for field in dataclasses.fields(kind)]
            fields += [key for key in vars(kind) if not key.startswith("_")]
            yield f"`{name}`", _prose(kind), ", ".join(f"`{field}`" for field in fields)


TABLES = {f"settings_{topic}": _table(topic) for topic in by_topic()}
TABLES |= {f"api_{function.__name__}": _arguments(function) for function in _WITH_ARGUMENTS}
TABLES |= {table.__name__: table for table in (api_functions, api_policy, api_results)}
