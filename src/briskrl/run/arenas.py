"""Chooses the arena in which a run's policies are evaluated."""

from collections.abc import Callable, Sequence

from briskrl.acting.arenas.agents import AgentsArena, Lineup
from briskrl.acting.arenas.arena import Arena
from briskrl.acting.arenas.batched import BatchArena
from briskrl.acting.arenas.single import SingleArena
from briskrl.acting.player import Player
from briskrl.core.arrays import Arrays
from briskrl.envs.agents.environment import MultiAgentEnv
from briskrl.envs.batched.first_copy import FirstCopy
from briskrl.envs.task import AnyEnv
from briskrl.run.evaluation import Evaluator
from briskrl.run.recipe import Recipe
from briskrl.settings.schema import Settings


def arena_for(env: AnyEnv, players: Sequence[Player], settings: Settings) -> Arena:
    """`players` has one for each policy. In self-play, the opponent plays at random."""
    if isinstance(env, MultiAgentEnv):
        lineup = Lineup(players, env.roster.policies)
        return AgentsArena(env, lineup, settings.env, is_match=settings.agents.self_play)
    if isinstance(env, FirstCopy):
        return BatchArena(env.batch, players[0], settings.env)
    return SingleArena(env, players[0], settings.env, settings.evaluation.stall_steps)


def duels(env: AnyEnv, recipe: Recipe, engine: str) -> Callable[[Arrays], Evaluator] | None:
    """For self-play: gives an evaluator whose opponent has those parameters."""
    settings = recipe.settings
    if not (isinstance(env, MultiAgentEnv) and settings.agents.self_play):
        return None
    own, opponent = (Lineup(recipe.players(engine), env.roster.policies) for _ in range(2))
    arena = AgentsArena(env, own, settings.env, is_match=True, opponent=opponent)

    def against(parameters: Arrays) -> Evaluator:
        opponent.adopt(parameters)
        return Evaluator(arena, reward_threshold=None, seed=settings.run.seed, role="duel")

    return against
