"""`briskrl settings`: every setting of a run, with its value, its source and its meaning."""

import shutil
import textwrap
from contextlib import ExitStack

from briskrl.commands.train import Training
from briskrl.run import display
from briskrl.run.prepare import specify
from briskrl.settings.meanings import by_topic, meanings


def describe(training: Training) -> str:
    """With an environment, the values are those that `train` would choose for it.

    A setting's name in the environment's place asks for that setting alone.
    """
    request = training.request()
    only = request.env if request.env in meanings() else None
    if is_general := request.env is None or bool(only):
        settings = request.resolve("ENV", traits=[])
    else:
        with ExitStack() as stack:
            settings = specify(request, training.encoder, stack)[0].settings
    values, width, lines = settings.flat(), min(shutil.get_terminal_size().columns, 100), []
    topics = dict(by_topic())
    known = meanings()
    topics[settings.definition.name + "'s own"] = {key: "" for key in values if key not in known}
    if only and only not in values:
        return (
            f"{only}: {known[only]}\nIt is not used by {settings.definition.name} on a plain task."
        )
    for topic, explained in topics.items():
        keys = [key for key in explained if key in values and only in (None, key)]
        lines += ["", topic.replace("_", " ").upper()] * bool(keys)
        for key in keys:
            source = settings.sources.get(key, "the built-in default")
            lines.append(f"  {key} = {display.text(values[key])}  ({source})")
            lines += textwrap.wrap(
                explained[key], width, initial_indent=" " * 6, subsequent_indent=" " * 6
            )
    whose = "any task" if is_general else settings.run.env
    title = (
        f"The settings of {settings.definition.name}, on {whose}. Change one with --set KEY=VALUE."
    )
    return "\n".join([title, *lines])
