"""Who races under `--algo auto`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from briskrl.core.errors import InputError
from briskrl.envs.spaces import sets
from briskrl.envs.spaces.codecs import Codec
from briskrl.run.plan.env_kinds import task_for
from briskrl.run.plan.networks import EncoderFactory
from briskrl.run.plan.spec import RunSpec
from briskrl.run.plan.specify import Survey, specify
from briskrl.settings import preset
from briskrl.settings.resolve import Request
from briskrl.storage.folder import Entry

# On these, one algorithm is known to be the best, or a second costs more than it is likely to give.
_UNRACED = {"agents", "image", "atari", "doom"}
_MOST_ATTENDING = 64  # rows, past which their pairs cost more than the rows themselves
_SIZES = ("rollout_length", "minibatch_size")


class Entrant(NamedTuple):
    entry: Entry
    run_spec: RunSpec


def entrants(request: Request, encoder: EncoderFactory | None, survey: Survey) -> list[Entrant]:
    """In the order in which they start. A run that is no race has one, with no name."""
    if not request.raced:
        return [Entrant(Entry(), specify(request, encoder, survey))]
    found: list[Entrant] = []
    for entry in _entries(request, encoder, survey):
        # One that can't take the task, or the user's settings, stays out.
        with suppress(InputError):
            variant = request.variant(entry.values)
            if found:  # they all share the first one's budget
                first = found[0].run_spec.settings
                variant.implied["budget"] = first.limits.steps or first.run.horizon or 1
            run_spec = specify(variant, encoder, survey)
            # Candidates share their environments, and so the way that observations are stored.
            if found and run_spec.task.interface.leaves != found[0].run_spec.task.interface.leaves:
                continue
            if all(run_spec.settings.flat() != each.run_spec.settings.flat() for each in found):
                found.append(Entrant(entry, run_spec))
    if not found:  # specifying the default algorithm raises the error that says why
        return [Entrant(Entry(), specify(request, encoder, survey))]
    return found if len(found) > 1 else [Entrant(Entry(), found[0].run_spec)]


def _entries(request: Request, encoder: EncoderFactory | None, survey: Survey) -> list[Entry]:
    """Without the settings that the user has given."""
    traits, table = survey.traits, preset.read("race")
    kind = "continuous" if "continuous" in traits else "discrete"
    if encoder or request.values.get("env_list") or _UNRACED & {*traits}:
        kind = "unraced"
    elif special := next((trait for trait in ("goals", "board") if trait in traits), None):
        kind = special
    names: Sequence[str] = table["fields"][kind]
    if kind == "continuous" and _has_cheap_steps(request, survey):
        names = table["fields"]["cheap_steps"]
    as_sets: dict[str, Any] = {}
    if kind in ("discrete", "continuous"):
        names, as_sets = _with_sets(names, request, survey)
    if survey.rewards.has_loose_bounds and kind == "continuous" and not survey.probe.batch_size:
        names = ["ppo-unscaled", *names]
    is_batch = bool(survey.width.batch_size or survey.width.is_compiled)
    entries, shared = [], {} if is_batch else table.get(kind, {})
    for name in names:
        values: dict[str, Any] = {"algo": name.partition("-")[0]}
        own = preset.at_length(table.get(name, {}), request.length)
        # A batch has rollouts of its own size.
        values |= {k: v for k, v in own.items() if not (is_batch and k in _SIZES)}
        values |= as_sets if name in table["fields"]["tables"] else {}
        values |= {k: v for k, v in shared.get(values["algo"], {}).items() if k not in values}
        free = {key: value for key, value in values.items() if key not in request.given - {"algo"}}
        defining = {"algo", *list(table.get(name, ()))[:1]}
        # A variant's first setting defines it, so it stays out if the user has fixed that.
        if values["algo"] in request.raced and defining <= free.keys():
            entries.append(Entry(name, free, is_reserve=name in table["fields"]["reserves"]))
    return entries


def _has_cheap_steps(request: Request, survey: Survey) -> bool:
    settings = request.resolve(survey.probe.name, survey.traits, survey.width)
    return "cheap_steps" in settings.chosen.values()


def _with_sets(
    names: Sequence[str], request: Request, survey: Survey
) -> tuple[Sequence[str], dict[str, Any]]:
    """The field for a task that has sets or may have, and the setting that makes them sets."""
    probe, fields = survey.probe, preset.read("race")["fields"]
    settings = request.resolve(probe.name, survey.traits, survey.width)
    interface, values = task_for(probe, settings).interface, dict[str, Any]()
    is_known = bool(interface.sets)
    keys = tuple(leaf.key for leaf in sets.tables(interface.leaves))
    if keys and not is_known and "entities" not in request.given:
        values = {"entities": ",".join(keys)}
        settings = replace(settings, env=msgspec.structs.replace(settings.env, entities=keys))
        with suppress(InputError):
            interface = task_for(probe, settings).interface
    if not interface.sets or len(Codec(interface).parts) > 1:
        return names, {}
    pointing, pooling = fields["tables"]
    if interface.pointer is None:
        return names if is_known else [names[0], pooling, *names[1:]], values
    if max(sets.rows_of(interface)) > _MOST_ATTENDING:
        values["attention"] = False
    trial = probe.sets_trial(interface)
    # A mask that follows the padding, or a choice that fails without its row, leaves no doubt.
    follows = trial.has_mask and trial.has_padding[interface.pointer]
    if follows or not trial.takes_any_choice:
        return [pointing], values
    if not is_known:  # a budget too small for a race goes to the first, which must be a safe one
        return [names[0], pointing, pooling, *names[1:]], values
    if sum(leaf.is_sequence for leaf in interface.leaves) == 1:  # so that both store the same rows
        values["max_rows"] = sets.rows_of(interface)[interface.pointer]
    return [pointing, pooling], values
