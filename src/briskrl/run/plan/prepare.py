"""Where a run is to go on. All that can be refused is, before anything is written."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from briskrl.core import secrets
from briskrl.core.errors import InputError
from briskrl.core.protocols import Goals
from briskrl.engines import accelerators
from briskrl.envs.adapters.agents.environment import MultiAgentEnv
from briskrl.envs.adapters.agents.ids import short_name
from briskrl.envs.checks import influence
from briskrl.envs.goals import GoalRewards
from briskrl.envs.probe import EnvProbe
from briskrl.envs.task import AnyEnv, Task
from briskrl.pools.joining import joined
from briskrl.run import display
from briskrl.run.checkpoint.resume import Record
from briskrl.run.plan import devices, layout, memory, networks
from briskrl.run.plan.candidates import Entrant
from briskrl.run.plan.env_kinds import held_out_task
from briskrl.run.plan.evaluation import for_evaluation
from briskrl.run.plan.instances import Instances, try_instances
from briskrl.run.plan.interleaving import rollouts_at_once
from briskrl.run.plan.layout import Kept, Layout
from briskrl.run.plan.spec import RunSpec
from briskrl.run.plan.specify import Survey
from briskrl.settings.resolve import Request
from briskrl.storage.folder import Entry, RunFolder, Vitals, default_path
from briskrl.system.machine import usable_cores, usable_memory

_SLOWEST_TRIED = 5e-3  # seconds a step, beyond which a trial of its actions would hold the start up


class Planned(NamedTuple):
    """One candidate's part of a plan."""

    entry: Entry
    run_spec: RunSpec
    layout: Layout
    env: AnyEnv  # the instance that was measured, which goes on to serve evaluation
    goals: Goals | None  # for hindsight
    evaluated: tuple[Task, AnyEnv]  # that instance or, if there is one, the held-out environment


@dataclass(frozen=True)
class Plan:
    candidates: Sequence[Planned]  # a run that is no race has one
    folder: RunFolder
    instance: object  # the user's own object, which each candidate's `env` plays
    memory: str  # what the run will need, in words
    record: Record
    vitals: Vitals
    instances: Instances

    @property
    def run_spec(self) -> RunSpec:
        """The first candidate's. The others have the same task and limits."""
        return self.candidates[0].run_spec

    @property
    def layout(self) -> Layout:
        return self.candidates[0].layout

    @property
    def is_race(self) -> bool:
        return len(self.candidates) > 1

    def describe(self) -> str:
        settings, task = self.run_spec.settings, self.run_spec.task
        lines = display.opening(settings, self.folder.path, self.is_race)
        entries = [each.entry for each in self.candidates]
        lines += display.field(entries) if self.is_race else display.choices(settings)
        if settings.env_args:
            lines.append(
                f"Environment arguments: {display.pairs(secrets.shown(settings.env_args)):.300}"
            )
        if settings.has_held_out:
            lines.append(f"It is evaluated on a held-out {self.candidates[0].evaluated[0].name}.")
        if protocol := task.protocol():
            if "Deterministic" in task.name or "-ram" in task.name:
                lines.append(f"ale-py no longer registers {task.name}; it is played as it was:")
            elif "NoFrameskip" in task.name:
                lines.append(
                    f"{task.name} leaves frame skipping to the trainer, which does it once:"
                )
            lines.append(f"Atari protocol: {display.pairs(protocol)}")
            if task.starts:
                lines.append(
                    f"The game has no chance in it, so it is scored from varied starts: up to "
                    f"{task.starts} idle frames."
                )
        for leaf in task.interface.leaves:
            if leaf.kind == "image" and len(leaf.shape) > 2:
                read, other = ("last", "first") if leaf.channels_last else ("first", "last")
                lines.append(
                    f"Reading {leaf.name} {leaf.shape} as an image with channels {read}. "
                    f"If that is wrong, set channels={other}."
                )
        lines += [*self.run_spec.notes, *filter(None, [self.instances.note])]
        if score := self.run_spec.score_note():
            lines.append(f"A score is {score}.")
        lines += display.short_budget(settings)
        lines.append(f"Chosen for this machine, which has {self.layout.cores} usable core(s)")
        for name, reason in self.layout.reasons.items():
            lines.append(f"  {name}: {getattr(self.layout, name)} ({reason})")
        return "\n".join([*lines, self.memory, "`briskrl settings` lists all the other settings."])


def folder_for(request: Request, name: str, out: str | os.PathLike[str] | None) -> RunFolder:
    algo = request.label + "-finetuned" * bool(request.values.get("init_from"))
    default = default_path(short_name(name), algo, request.values.get("seed", 0))
    return RunFolder(default if out is None else out)


def evaluated_on(run_spec: RunSpec, probe: EnvProbe) -> AnyEnv:
    """The first instance, as that spec's policy is evaluated on it."""
    return for_evaluation(replace(run_spec.task, wrapper=None), run_spec.policy, probe.env)


def prepare(
    entrants: Sequence[Entrant],
    found: Survey,
    folder: RunFolder,
    record: Record,
    stack: ExitStack,
    cluster: str | None,
) -> Plan:
    """Where it is to run."""
    run_spec, probe = entrants[0].run_spec, found.probe
    env, longest = evaluated_on(run_spec, probe), run_spec.settings.env.max_episode_steps
    # The instances that the candidates share are made for scaled actions.
    specs = (each.run_spec for each in entrants)
    widest = max(specs, key=lambda s: (s.settings.env.scale_actions, s.settings.run.num_envs))
    tried, instances = try_instances(widest, probe, env, cluster is None, stack)
    cpus = None if cluster is None else stack.enter_context(joined(cluster))
    planned: list[Planned] = []
    room, needed = usable_memory(), ""
    for number, (entry, own) in enumerate(entrants):
        task = replace(own.task, process_parts=tried.task.process_parts)
        own, goals = _goals(replace(own, task=task, listed=tried.listed), probe)
        seen = evaluated_on(own, probe) if number else env
        kept = record.race[number].layout if record.race else record.layout
        chosen = _lay_out(own, seen, instances, kept, cpus)
        if len(entrants) == 1:
            own = replace(own, rollouts_at_once=rollouts_at_once(own, chosen))
        try:
            said = memory.require_memory(own, chosen, instances.bytes_each, room)
        except InputError:
            if record.race or not number:
                raise
            continue
        room -= round(memory.estimate(own, chosen, 0).arrays)
        evaluated = own.task, seen
        if found.held_out:
            task = held_out_task(found.held_out, own.settings, own.task)
            evaluated = task, for_evaluation(task, own.policy, found.held_out.env)
        planned.append(Planned(entry, own, chosen, seen, goals, evaluated))
        needed = needed or said
    # A game's actions do matter, though it may show an opening in which they don't.
    is_new = not (run_spec.task.is_game or record.layout)
    matter = None
    is_quick = instances.cost.seconds < _SLOWEST_TRIED
    if is_new and is_quick and run_spec.task.is_single and not isinstance(env, MultiAgentEnv):
        matter = influence.actions_matter(env, run_spec.policy, longest)
    return Plan(
        candidates=planned,
        folder=folder,
        instance=probe.env,
        memory=needed,
        record=record,
        vitals=Vitals(
            actions_matter=matter,
            has_masks=any(probe.sets_trial(x.run_spec.task.interface).has_mask for x in planned),
            has_dense_rewards=run_spec.rewards.is_dense,
            idle_reward=run_spec.rewards.idle_reward,
            given=record.given,
        ),
        instances=instances,
    )


def _lay_out(
    run_spec: RunSpec, env: AnyEnv, instances: Instances, kept: Kept | None, cpus: int | None
) -> Layout:
    """`cpus` are those that are free on any cluster."""
    settings = run_spec.settings
    slowest = min(run_spec.policies, key=networks.can_compile)  # all policies share one engine
    facts = (slowest, instances.cost, usable_cores(), run_spec.why_unsendable(), cpus)
    chosen = layout.keep(kept, settings, *facts) if kept else layout.plan(settings, *facts)
    is_open = settings.layout.device == "auto" and settings.layout.engine != "compiled"
    if is_open and not kept and accelerators.may_have_one():
        memory.require_memory(run_spec, chosen, instances.bytes_each, usable_memory())
        timer = devices.update_timer(run_spec, env, chosen)
        device, reason = devices.fastest(timer, accelerators.accelerators)
        asked = msgspec.structs.replace(settings.layout, device=device)
        chosen = layout.plan(replace(settings, layout=asked), *facts)
        chosen.reasons["device"] = reason
    return chosen


def _goals(run_spec: RunSpec, probe: EnvProbe) -> tuple[RunSpec, Goals | None]:
    replay, task, trial = run_spec.settings.needs.replay, run_spec.task, probe.goals
    fault = trial.fault if trial else "its observation has no achieved_goal and desired_goal"
    if not task.is_single:
        fault = "it is a batch, or has several agents"
    if len(set(run_spec.settings.run.env_list or ())) > 1:
        fault = "env_list has others, whose rewards may differ"
    if replay and replay.hindsight:
        if fault or not trial:
            raise InputError(
                f"hindsight can't be used on {task.name}: {fault}. Set hindsight=false."
            )
        return run_spec, GoalRewards(trial, task.interface, task.rules)
    if replay and trial and fault:
        note = f"{task.name} has goals, but hindsight can't be used: {fault}."
        return replace(run_spec, notes=(*run_spec.notes, note)), None
    return run_spec, None
