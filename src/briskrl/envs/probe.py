"""The first instance of an environment. Its spaces decide which presets apply."""

import dataclasses
import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from msgspec.structs import replace

from briskrl.core.errors import FAULTS, InputError, raised
from briskrl.core.seeds import draw_seed, generator
from briskrl.envs import sources
from briskrl.envs.adapters.agents.agent_map import AgentMap, Spaces, agent_spaces, state_space
from briskrl.envs.adapters.atari.ids import AtariSettings, Game
from briskrl.envs.adapters.batched import libraries, raw_rewards
from briskrl.envs.adapters.batched.environment import BatchedEnv
from briskrl.envs.adapters.batched.reset_trial import NeverResets, try_reset_mode
from briskrl.envs.adapters.doom import scenarios as doom_scenarios
from briskrl.envs.adapters.doom.scenarios import Scenario
from briskrl.envs.adapters.single.raw_rewards import hides_normalized_rewards
from briskrl.envs.checks.sets import SetsTrial, settle, try_sets
from briskrl.envs.families import bare_compiled, family_of, is_a
from briskrl.envs.goals import GoalTrial, has_goals
from briskrl.envs.isolation import Isolated
from briskrl.envs.spaces import actions, critic_inputs, observations, sets
from briskrl.envs.spaces.codecs import Codec, Interface, Screen
from briskrl.envs.task import EnvSettings, Task
from briskrl.envs.wrappers import WrapperLike
from briskrl.system import reaper

_LONGEST_BOARD, _LONGEST_GRID = 10, 23  # sides: for several agents, and for one
_WRAPPED = (
    "a wrapper is Python, so this compiled environment is stepped one copy at a time, and far more "
    "slowly. Do the wrapper's work in `step`."
)


class EnvProbe:
    env: Any
    observation_space: spaces.Space[Any]
    action_space: spaces.Space[Any]

    def __init__(
        self,
        env: sources.EnvLike,
        arguments: dict[str, Any],
        seed: int = 0,
        wrappers: Sequence[WrapperLike] = (),
    ) -> None:
        self.name = sources.name_of(env)
        self.source = sources.resolve(env, arguments, wrappers)
        self.is_atari = isinstance(self.source, Game)
        self.is_game = isinstance(self.source, Game | Scenario)
        self.is_stock = self.is_game or (sources.is_stock(env) and not wrappers)
        self.warning: str | None = None
        self._closing = ExitStack()
        self._screen: tuple[int, int] | None = None
        self._variables: tuple[str, ...] | None = None
        self.batch_size: int | None = None
        self.is_compiled = False  # so that kernels can step copies of it
        self._altered_scores: str | None = None
        self.agents: dict[str, Spaces] = {}  # if it has several; the spaces above are the first's
        self._threshold, self._kind = None, ""
        self._waits = False
        self.settings = EnvSettings()  # by which the traits read its observations
        self._sets_trials: dict[tuple[int, ...], SetsTrial] = {}
        if isinstance(self.source, Game):
            self._open_atari(self.source)
        elif isinstance(self.source, Scenario):
            self._open_doom(self.source)
            if doom_scenarios.is_file(self.name):  # so that `eval` finds it from any folder
                self.name = self.source.path
        else:
            with ExitStack() as stack:
                if not self.is_stock:
                    stack.enter_context(reaper.watching())
                self._open_gym(self.source, draw_seed(generator(seed, "first instance")), stack)
                self._closing = stack.pop_all()

    def _open_atari(self, game: Game) -> None:
        from briskrl.envs.adapters.atari import environment as atari

        self.env = atari.load(game)
        if game.obs_type != "ram":
            self._screen = self.env.getScreenDims()
            self._waits = atari.waits_for_player(self.env)
        shape = (*self._screen, 3) if self._screen else (128,)
        self.observation_space = spaces.Box(0, 255, shape, dtype=np.uint8)
        self.action_space = spaces.Discrete(len(atari.action_set(self.env, game)))
        self._actions = actions.describe(self.action_space)

    def _open_doom(self, scenario: Scenario) -> None:
        from briskrl.envs.adapters.doom.engine import Engine

        self.env = self._closing.enter_context(closing(Engine(scenario)))
        self.warning = doom_scenarios.unseen_warning(scenario)
        game, self._screen = self.env.game, doom_scenarios.SIZE
        count = game.get_available_game_variables_size()
        self._variables = tuple(doom_scenarios.variables(game))[:count]
        self.observation_space = spaces.Dict(screen=spaces.Box(0, 255, self._screen, np.uint8))
        if count:
            self.observation_space["gamevariables"] = spaces.Box(-np.inf, np.inf, (count,))
        buttons = [each.name for each in game.get_available_buttons()]
        presses = doom_scenarios.button_combinations(buttons)
        self.action_space = spaces.Discrete(len(presses))
        self._actions = actions.of_buttons(presses)

    def _open_gym(self, factory: sources.Factory, seed: int, stack: ExitStack) -> None:
        self.env = env = sources.make(factory, self.name, seed, parts=() if self.is_stock else None)
        stack.callback(env.close)
        if not self.is_stock:  # after a look at its attributes, Python reads them more slowly
            self.warning = sources.normalizers(env)
        family = "single" if self.is_stock else family_of(env)
        if family == "agents":
            self.agents = agent_spaces(env, self.name)
            self.observation_space, self.action_space = next(iter(self.agents.values()))
            self._require_agents_spaces()
        elif family == "batch":
            batch = libraries.as_vector_env(env, self.name)
            self.batch_size = int(libraries.attribute(batch, "num_envs"))
            self._altered_scores = raw_rewards.altered_scores(env)
            self.observation_space = libraries.attribute(batch, "single_observation_space")
            self.action_space = libraries.attribute(batch, "single_action_space")
        else:
            self.observation_space, self.action_space = env.observation_space, env.action_space
            self.is_compiled = bool(bare_compiled(env))
            if is_a(env.unwrapped, "briskrl", "CompiledEnv") and not self.is_compiled:
                self.warning = self.warning or _WRAPPED
            if not self.is_stock and hides_normalized_rewards(env):
                self._altered_scores = "normalised by a wrapper that it keeps inside"
        spec, inner = getattr(env, "spec", None), getattr(env, "unwrapped", env)
        if isinstance(spec, EnvSpec) and doom_scenarios.is_registered(spec.entry_point):
            doom_scenarios.require_start(env, self.name)
        self._kind = spec.id if isinstance(spec, EnvSpec) else type(inner).__name__
        holders = (spec, inner)
        thresholds = (getattr(holder, "reward_threshold", None) for holder in holders)
        self._threshold = next((value for value in thresholds if value is not None), None)
        self._actions = actions.describe(self.action_space)

    def _require_agents_spaces(self) -> None:
        for agent, (seen, moves) in self.agents.items():
            try:
                observations.describe(seen)
                actions.describe(moves)
            except InputError as error:
                raise InputError(f"for {agent}, {error}") from None

    @functools.cached_property
    def _reset_mode(self) -> AutoresetMode | None:
        """A batch's, as it says or as a trial shows."""
        if mode := libraries.declared_reset_mode(libraries.as_vector_env(self.env, self.name)):
            return mode
        interface = self._interface(self.observation_space, self._actions, EnvSettings())
        try:
            batch = BatchedEnv(self.env, self.name, interface, AutoresetMode.SAME_STEP)
            return try_reset_mode(batch, Codec(interface).actions)
        except NeverResets:
            raise
        except Exception:  # the next trial will meet it too, and say where
            return None
        except FAULTS as error:
            raise raised(f"{self.name}, in a trial of random play", error) from error

    @functools.cached_property
    def goals(self) -> GoalTrial | None:
        """If it is one agent's, and its observation has a goal environment's keys."""
        is_single = not (self.batch_size or self.agents)
        return GoalTrial(self.env) if is_single and has_goals(self.observation_space) else None

    @property
    def traits(self) -> list[str]:
        """Those of `settings.traits` that show without a trial of its rewards."""
        others = list(self.agents.values())[1:]
        whole = [self.observation_space, *(each[0] for each in others)]
        kept = (self._split(each, self.settings.critic_inputs or ())[0] for each in whole)
        shown = (
            sets.marked(observations.describe(x), self.settings.entities or ())[0] for x in kept
        )
        seen, moves = list(shown), [self._actions, *(actions.describe(each[1]) for each in others)]
        longest = _LONGEST_BOARD if self.agents else _LONGEST_GRID
        is_board = all(any(leaf.is_grid(longest) for leaf in each) for each in seen)
        are_pictures = (any(x.is_picture and not x.is_grid(longest) for x in each) for each in seen)
        holds = {
            "continuous": any(each.low for each in moves),
            "agents": bool(self.agents),
            "goals": bool(self.goals and not self.goals.fault),
            "image": all(are_pictures),
            "board": is_board,
            "atari": self.is_atari,
            "atari_screen": self.is_atari and bool(self._screen),
            "deterministic": isinstance(self.source, Game) and self.source.is_deterministic,
            "waits": self._waits,
            "no_frameskip": self.is_atari and "NoFrameskip" in self.name,
            "doom": isinstance(self.source, Scenario),
            "asymmetric": all(map(critic_inputs.is_asymmetric, whole)),
        }
        return [trait for trait, does in holds.items() if does]

    def observed(self) -> AbstractContextManager[None]:
        """For the first play, which shows what state of the process the environment uses."""
        return self.env.observed() if isinstance(self.env, Isolated) else nullcontext()

    def task(self, settings: EnvSettings, atari: AtariSettings, shares_policy: bool = True) -> Task:
        interface = self._interface(self.observation_space, self._actions, settings)
        agent_map = None
        if self._screen:
            interface = replace(interface, screen=Screen(self._screen, atari.screen))
        if self.agents:
            interfaces = {
                name: self._interface(seen, actions.describe(moves), settings)
                for name, (seen, moves) in self.agents.items()
            }
            agent_map = AgentMap.of(interfaces, shares_policy)
        task = Task(
            name=self.name,
            source=self.source,
            interface=interface,
            atari=atari,
            rules=settings,
            reward_threshold=self._threshold,
            kind=self._kind,
            process_parts=() if self.is_stock else None,
            batch_size=self.batch_size,
            reset_mode=self._reset_mode if self.batch_size else None,
            agent_map=agent_map,
            altered_scores=self._altered_scores,
        )
        if agent_map:  # whose sets are settled by their spaces alone
            each = tuple(
                settle(x, SetsTrial(), settings) if x.sets else x for x in agent_map.interfaces
            )
            return dataclasses.replace(
                task, interface=each[0], agent_map=replace(agent_map, interfaces=each)
            )
        if not interface.sets:
            return task
        return dataclasses.replace(
            task, interface=settle(interface, self.sets_trial(interface, task), settings)
        )

    def sets_trial(self, interface: Interface, task: Task | None = None) -> SetsTrial:
        """It is played once, when it is first asked for with a `task`."""
        if task and interface.sets not in self._sets_trials:
            with self.observed():
                trial = try_sets(task.make(self.env), interface, task.rules.max_episode_steps)
            self._sets_trials[interface.sets] = trial
        return self._sets_trials.get(interface.sets, SetsTrial())

    def _interface(
        self, seen: spaces.Space[Any], moves: actions.ActionSpace, settings: EnvSettings
    ) -> Interface:
        if moves.low and not settings.scale_actions:
            moves = replace(moves, is_scaled=False)
        if settings.action_outputs:
            moves = actions.widen(moves, settings.action_outputs, self.name)
        if self._screen and (settings.critic_inputs or settings.entities):
            raise InputError(f"{self.name} shows a screen, and no critic_inputs or entities.")
        if self._screen:
            return Interface(moves, variables=self._variables)
        keys = settings.critic_inputs or ()
        has_state = any(key not in getattr(seen, "spaces", ()) for key in keys)
        seen, critic_leaves = self._split(seen, keys)
        leaves, own_sets = sets.marked(
            observations.describe(seen, settings.channels), settings.entities or ()
        )
        if self.batch_size and any(leaf.is_sequence for leaf in leaves):
            raise InputError("a batch's sets must be 2-D Boxes, with rows of zeros as padding.")
        holders = (
            leaf if leaf.kind == "text" or leaf.is_sequence else leaf.find(seen) for leaf in leaves
        )
        dtypes = tuple(str(holder.dtype) for holder in holders)
        return Interface(
            moves,
            leaves,
            dtypes=dtypes,
            tuples=observations.tuples_in(seen),
            order=observations.flat_order(seen, leaves),
            critic_leaves=critic_leaves,
            has_state=has_state,
            sets=own_sets,
        )

    def _split(
        self, seen: spaces.Space[Any], keys: Sequence[str]
    ) -> tuple[spaces.Space[Any], tuple[observations.Leaf, ...]]:
        wants_state = self.agents and critic_inputs.STATE in keys
        state = state_space(self.env, self.name) if wants_state else None
        return critic_inputs.split(seen, keys, state)

    def close(self) -> None:
        self._closing.close()
