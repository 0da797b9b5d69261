"""What each setting means, for the console and the manual alike."""

import functools
import tomllib
from importlib import resources


@functools.cache
def by_topic() -> dict[str, dict[str, str]]:
    return tomllib.loads((resources.files(__package__) / "meanings.toml").read_text("utf-8"))


def meanings() -> dict[str, str]:
    return {key: meaning for topic in by_topic().values() for key, meaning in topic.items()}
