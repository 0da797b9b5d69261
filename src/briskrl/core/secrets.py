"""Keeps passwords and keys among an environment's arguments out of all that is printed or saved."""

import hashlib
import json
import os
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"
_DEEPEST, _MOST_ITEMS, _LONGEST = 6, 1000, 20_000  # of what is searched
_SHORTEST = 4  # characters: hiding less would garble every message

_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase|code)|secret|credential|api_?key)"
    r"|\b(pwd|token|auth|authorization|bearer|cookie|jwt)\b|\b(pass|pw|pin|signature|sig)$|token$"
    r"|(api|access|account|app|auth|client|encryption|licen[cs]e|private|ssh|subscription"
    r"|anthropic|aws|azure|google|hf|openai|wandb) ?key"
)
# A name that is about a secret, and a language model's tokens.
_PLAIN_NAME = re.compile(
    r"\b(file|path|dir|url|uri|mode|type|method|name|env|var|id|len|length|limit|budget|count|size"
    r"|cost|reward|penalty|action|rate|prob)$|\b([bes]os|pad|unk|sep|cls|mask|start|end|stop) token"
)
_RANDOM_LOOKING = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{16,}")
_SECRET_FORMS = (
    re.compile(r"://[^\s/:@]{0,200}:(\S{1,500})@"),  # a URL's password
    re.compile(r"://([^\s/:@]{16,500})@"),  # or a token in the user's place
    re.compile(r"^[\w.-]{1,100}:(\S{1,500})@tcp\("),  # as MySQL's drivers take it
    re.compile(r"//(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/(\S+)"),
    re.compile(r"\b(?:Bearer|Basic)\s+((?=[a-z]*[^a-z\s])[\w.~+/=-]{8,})"),
    re.compile(r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*)"),
    re.compile(
        r"\b((?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|hf_|xox[a-z]-|AIza|AKIA|eyJ)"
        r"(?=[\w.-]{0,200}[\dA-Z])[\w.-]{16,})"
    ),
)
# As in a URL's query, a connection string or JSON.
_PAIR = re.compile(r"""\b([A-Za-z][\w-]{0,40})["']?\s?(?:=|:(?=[\s"']))\s?["']?([^\s&;,"')}]+)""")
_FLAG = re.compile(r"--([\w-]{1,40})\s+(?!-)(\S+)")

_known: set[str] = set()


def _is_named_secret(name: str, value: object) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200])
    words = " ".join(re.findall(r"[a-z]+", spaced.lower()))
    if _PLAIN_NAME.search(words):
        return False
    is_key = words.endswith("key") and bool(_RANDOM_LOOKING.fullmatch(str(value)[:500]))
    return is_key or bool(_SECRET_NAME.search(words))


def found_in(name: str, value: Any, depth: int = 0) -> Iterator[str]:
    """The secrets in a value, as its name or its form marks them."""
    if isinstance(value, os.PathLike | bytes):
        value = os.fsdecode(value)
    if isinstance(value, str):
        text = value[:_LONGEST]
        yield from [value] if value and _is_named_secret(name, value) else ()
        yield from (found for form in _SECRET_FORMS for found in form.findall(text))
        pairs = (*_PAIR.findall(text), *_FLAG.findall(text))
        yield from (found for key, found in pairs if _is_named_secret(key, found))
    elif type(value) is int:  # the command line makes a number of any run of digits
        yield from [str(value)] if value >= 1000 and _is_named_secret(name, value) else ()
    elif depth < _DEEPEST and isinstance(value, list | tuple):
        is_pair = len(value) == 2 and isinstance(value[0], str)  # as a header may be
        yield from found_in(value[0], value[1], depth + 1) if is_pair else ()
        for inner in value[:_MOST_ITEMS]:
            yield from found_in(name, inner, depth + 1)
    elif depth < _DEEPEST and not callable(value):
        members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for key, _ in zip(members, range(_MOST_ITEMS), strict=False):
            is_within = _is_named_secret(name, "")  # as in credentials={"id": ..., "value": ...}
            yield from found_in(name if is_within else str(key), members[key], depth + 1)


def is_secret(name: str, value: Any) -> bool:
    return any(found_in(name, value))


def shown(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {key: HIDDEN if is_secret(key, value) else value for key, value in arguments.items()}


def remember(arguments: Mapping[str, Any]) -> None:
    """From now on, `scrubbed` hides their secrets. An environment may quote one in an error."""
    for key, value in arguments.items():
        for found in found_in(key, value):
            forms = (found, unquote(found), repr(found)[1:-1], json.dumps(found)[1:-1])
            _known.update(each for each in forms if len(each) >= _SHORTEST)


def scrubbed(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


@contextmanager
def without_causes() -> Iterator[None]:
    """Cuts an error off from its causes, if a traceback of those would show a secret."""
    try:
        yield
    except Exception as error:
        if _known and scrubbed(text := "".join(traceback.format_exception(error))) != text:
            error.__cause__, error.__suppress_context__ = None, True
        raise


def salted_hash(name: str, value: Any, like: str = "") -> str:
    """With the salt of `like`, if that is such a hash. The two are equal if the values are."""
    salt = os.urandom(16)
    with suppress(ValueError):
        salt = bytes.fromhex(like.partition(":")[0]) or salt
    # An object's text may have its address. All but its secrets are in the run's fingerprint.
    content = value if isinstance(value, str) else list(found_in(name, value))
    digest = hashlib.scrypt(ascii(content).encode(), salt=salt, n=2**14, r=8, p=1, dklen=32)
    return f"{salt.hex()}:{digest.hex()}"
