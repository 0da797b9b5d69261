"""`eval` for several agents: who sits where, and the record against an opponent."""

import os
from typing import Any

from briskrl.acting.player import Player
from briskrl.core.errors import InputError
from briskrl.envs.agents.roster import Roster
from briskrl.envs.vector.teams import Matchmaking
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


def lineups(
    roster: Roster, policies: Policies, opponent: str | None, encoder: EncoderFactory | None
) -> tuple[list[Player], Matchmaking, list[Player]]:
    """Our players, who plays each agent, and the players of any opposing run."""
    players, own = _lineup(roster, policies, "this run")
    if opponent is None:
        return players, Matchmaking(own), []
    if len(roster.sides) < 2:
        raise InputError("--opponent needs two agents or more, and this environment has one.")
    if opponent == RANDOM:
        return players, Matchmaking(own, random_share=1), []
    path, saved = RunFolder(opponent).policy("best")
    is_custom = str(saved.get("spec", {}).get("network")) == "custom"
    rival = read_policies(path, saved, encoder if is_custom else None)
    rivals, theirs = _lineup(roster, rival, f"the opponent {opponent}")
    return players, Matchmaking(own, [len(players) + k for k in theirs], 1), rivals


def _lineup(roster: Roster, policies: Policies, whose: str) -> tuple[list[Player], list[int]]:
    """The players that are needed, and which plays each agent.

    A policy that all agents shared can also play agents that it has not met.
    """
    numbers = []
    for name, own in zip(roster.names, roster.policies, strict=True):
        number = policies.agents.get(name, 0 if len(policies.players) == 1 else None)
        if number is None or not roster.interfaces[own].fits(policies.interfaces[number]):
            raise InputError(f"{whose} has no policy for the spaces of {name}.")
        numbers.append(number)
    needed = sorted(set(numbers))
    return [policies.players[k] for k in needed], [*map(needed.index, numbers)]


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
