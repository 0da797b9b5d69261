"""`briskrl settings`: every setting of a run, with its value, its source and its meaning."""

import shutil
import textwrap
from contextlib import ExitStack

from briskrl.commands.train import Training
from briskrl.run import display
from briskrl.run.plan.candidates import entrants
from briskrl.run.plan.specify import survey
from briskrl.settings.meanings import by_topic, meanings
from briskrl.settings.schema import Settings


def describe(training: Training) -> str:
    """With an environment, the values are those that `train` would choose for it.

    A setting's name in the environment's place asks for that setting alone.
    """
    request = training.request()
    if request.env is None:
        return _all(request.resolve("ENV", traits=[]), task="any task")
    if isinstance(request.env, str) and request.env in meanings():
        return _one(request.resolve("ENV", traits=[]), key=request.env)
    with ExitStack() as stack:
        field = entrants(request, training.encoder, survey(request, stack))
    settings, entries = field[0].run_spec.settings, [each.entry for each in field]
    race = [*display.field(entries), *(f"  {each.name}: {each.flags}" for each in entries), ""]
    return "\n".join([*race * (len(field) > 1), _all(settings, task=settings.run.env)])


def _one(settings: Settings, key: str) -> str:
    algo = settings.definition.name
    if key not in settings.flat():
        return f"{key}: {meanings()[key]}\nIt is not used by {algo} on a plain task."
    return f"For {algo}, on any task:\n{_entry(settings, key)}"


def _all(settings: Settings, task: str) -> str:
    algo, values = settings.definition.name, settings.flat()
    topics = {topic: list(explained) for topic, explained in by_topic().items()}
    topics[f"{algo}'s own"] = [key for key in values if key not in meanings()]
    lines = [f"The settings of {algo}, on {task}. Change one with --set KEY=VALUE."]
    for topic, keys in topics.items():
        if entries := [_entry(settings, key) for key in keys if key in values]:
            lines += ["", topic.replace("_", " ").upper(), *entries]
    return "\n".join(lines)


def _entry(settings: Settings, key: str) -> str:
    source = settings.sources.get(key, "the built-in default")
    width, indent = min(shutil.get_terminal_size().columns, 100), " " * 6
    meaning = textwrap.wrap(
        meanings().get(key, ""), width, initial_indent=indent, subsequent_indent=indent
    )
    return "\n".join([f"  {key} = {display.text(settings.flat()[key])}  ({source})", *meaning])
