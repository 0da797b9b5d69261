"""`eval` for several agents: who sits where, and the record against an opponent."""

import os
from typing import Any

from briskrl.acting.arenas.agents import AgentsArena, Lineup
from briskrl.core.errors import InputError
from briskrl.envs.agents.environment import MultiAgentEnv
from briskrl.run.networks import EncoderFactory
from briskrl.run.saved import Policies, read_policies
from briskrl.settings.schema import Settings
from briskrl.storage.folder import RunFolder

RANDOM = "random"


def opponent_named(given: str | os.PathLike[str] | None, settings: Settings) -> str | None:
    """A run of self-play meets a random opponent by default."""
    if given is None:
        return RANDOM if settings.agents.self_play else None
    return RANDOM if isinstance(given, str) and given.lower() == RANDOM else os.fspath(given)


def seated(
    env: MultiAgentEnv,
    policies: Policies,
    opponent: str | None,
    settings: Settings,
    encoder: EncoderFactory | None,
) -> AgentsArena:
    theirs = None
    if opponent is not None and len(env.roster.sides) < 2:
        raise InputError("--opponent needs two agents or more, and this environment has one.")
    if opponent is not None and opponent != RANDOM:
        path, saved = RunFolder(opponent).policy("best")
        is_custom = str(saved.get("spec", {}).get("network")) == "custom"
        rival = read_policies(path, saved, encoder if is_custom else None)
        theirs = _lineup(env, rival, f"the opponent {opponent}")
    own = _lineup(env, policies, "this run")
    return AgentsArena(env, own, settings.env, is_match=opponent is not None, opponent=theirs)


def _lineup(env: MultiAgentEnv, policies: Policies, whose: str) -> Lineup:
    """A policy that all agents shared can also play agents that it has not met."""
    roster, numbers = env.roster, []
    for name, own in zip(roster.names, roster.policies, strict=True):
        number = policies.agents.get(name, 0 if len(policies.players) == 1 else None)
        if number is None or not roster.interfaces[own].fits(policies.interfaces[number]):
            raise InputError(f"{whose} has no policy for the spaces of {name}.")
        numbers.append(number)
    return Lineup(policies.players, numbers)


def describe(result: dict[str, Any]) -> list[str]:
    def record(counts: dict[str, int]) -> str:
        games = sum(counts[key] for key in ("wins", "draws", "losses"))
        shares = (f"{counts[k]} {k} ({counts[k] / games:.1%})" for k in ("wins", "draws", "losses"))
        return ", ".join(shares)

    if "seats" not in result:
        return ["A score is the mean of the agents' returns."] * result["has_agents"]
    lines = [f"Against {result['opponent']}: {record(result)}."]
    lines += [f"  As {seat}: {record(counts)}." for seat, counts in result["seats"].items()]
    games = set(zip(result["scores"], result["lengths"], strict=True))
    if result["opponent"] != RANDOM and len(games) <= len(result["seats"]) < len(result["scores"]):
        lines.append("The games from each seat were all alike. For varied ones, add --sample.")
    return [*lines, "A score is the mean return of the policy's own side."]
