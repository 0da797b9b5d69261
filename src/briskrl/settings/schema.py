"""All the settings of a run. Users see one flat list of names; each part gets its own group."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.settings import LearnerSettings, Needs, RunShape
from briskrl.core.errors import InputError
from briskrl.core.ranges import Count, Fraction, Natural, Positive, Seconds, Stack, Width, Widths
from briskrl.core.specs import Activation, NetworkName
from briskrl.envs.adapters.atari.ids import AtariSettings
from briskrl.envs.adapters.batched.libraries import MOST_ENVS
from briskrl.envs.task import EnvSettings
from briskrl.settings.layers import HELD_OUT

PRESETS = ("fast", "paper", "sb3")
_MOST_SEPARATE_ENVS = 4096
Device = Annotated[str, Meta(pattern=r"^(auto|cpu|cuda|cuda:\d+|mps)$")]
_FAR_OFF, _USUAL_CAP = 10**15, 10_000  # steps
STEP_TIMEOUT = 300.0  # seconds


class RunSettings(Struct, frozen=True, kw_only=True):
    env: str
    wrappers: tuple[str, ...] | None = None
    algo: str = "ppo"
    preset: str = "fast"
    seed: Natural = 0
    horizon: Count | None = 1_000_000
    horizon_seconds: Positive | None = None
    num_envs: Annotated[int, Meta(ge=1, le=MOST_ENVS)] = 1
    rollout_length: Count = 2048
    eval_env: str | None = None
    env_list: Annotated[tuple[str, ...], Meta(max_length=4096)] | None = None
    save_seconds: Positive = 60.0
    step_timeout: Seconds | None = STEP_TIMEOUT
    init_from: str | None = None
    demonstrations: str | None = None
    cloning_updates: Natural = 4000
    cloning_rate: Positive = 2e-3

    @property
    def is_pretrained(self) -> bool:
        return bool(self.init_from or (self.demonstrations and self.cloning_updates))

    def horizon_at(self, steps: int, seconds: float, start_up: float = 0.0) -> int:
        """The step at which schedules end, if the run keeps the pace that it has had.

        So `steps` over this is the share of the time that has gone, and never falls.
        """
        ends = [self.horizon or _FAR_OFF]
        if self.horizon_seconds and steps and seconds > start_up:
            ends.append(round(steps * (self.horizon_seconds - start_up) / (seconds - start_up)))
        return max(1, min(ends))


class Limits(Struct, frozen=True, kw_only=True):
    steps: Natural | None = None
    seconds: Positive | None = None
    target: float | None = None
    max_episodes: Count | None = None

    def reached(self, steps: float, episodes: float, seconds: float) -> str | None:
        """Any limit but the target."""
        for name, limit, value in (
            ("steps", self.steps, steps),
            ("episodes", self.max_episodes, episodes),
            ("seconds", self.seconds, seconds),
        ):
            if limit is not None and value >= limit:
                return name
        return None


class EvalSettings(Struct, frozen=True, kw_only=True):
    eval_episodes: Natural = 10
    eval_every: Count | None = None
    eval_every_episodes: Count | None = None
    eval_max_steps: Count | None = None
    stall_steps: Count | None = None
    loop_steps: Count | None = None

    def most_steps(self, longest: int) -> int:
        """In an evaluation's episode, if training's were up to that long."""
        return self.eval_max_steps or max(_USUAL_CAP, 2 * longest)


class NetSettings(Struct, frozen=True, kw_only=True):
    network: NetworkName = "mlp"
    cover_edges: bool = False
    hidden: Widths | None = None
    value_hidden: Widths | None = None
    activation: Activation = "tanh"
    stack: Stack = 1
    differences: bool = False
    memory: Literal["lstm"] | None = None
    memory_size: Width = 64
    feedback: bool = False
    attention: bool = False


class AgentsSettings(Struct, frozen=True, kw_only=True):
    share_policy: bool = True
    self_play: bool = False
    pool_size: Annotated[int, Meta(ge=2, le=1024)] = 16
    pool_share: Fraction = 0.1
    random_share: Fraction = 0.1


class LayoutSettings(Struct, frozen=True, kw_only=True):
    engine: Literal["auto", "compiled", "torch"] = "auto"
    device: Device = "auto"
    workers: Natural | Literal["auto"] = "auto"
    threads: Count | Literal["auto"] = "auto"
    worker_timeout: Seconds = 3600.0


GROUPS: dict[str, type[Struct]] = {
    "run": RunSettings,
    "limits": Limits,
    "net": NetSettings,
    "env": EnvSettings,
    "atari": AtariSettings,
    "agents": AgentsSettings,
    "evaluation": EvalSettings,
    "layout": LayoutSettings,
}
"""The settings of every run. The rest are its algorithm's."""
SHAPING = (
    *NetSettings.__struct_fields__,
    *("channels", "action_outputs", "scale_actions", "reward_scale", "screen", "max_pool"),
    *("critic_inputs", "entities", "pointer", "extra_choices"),
)
"""Those that give a policy's weights their meaning."""


@dataclass(frozen=True)
class Settings:
    definition: Algorithm
    run: RunSettings
    limits: Limits
    algorithm: LearnerSettings
    net: NetSettings
    env: EnvSettings
    atari: AtariSettings
    agents: AgentsSettings
    evaluation: EvalSettings
    layout: LayoutSettings
    env_args: dict[str, Any]  # with those of the held-out environment; see `layers.HELD_OUT`
    idle: tuple[str, ...]  # the settings for games or agents that this environment has no use for
    chosen: dict[str, str]  # the settings that a trait decided, each with its trait
    sources: dict[str, str]  # where each came from, in words, unless it has its built-in default
    is_batch: bool = False  # whether one object holds all the environments
    is_compiled: bool = False  # whether they are copies of a compiled environment
    slots: int = 1  # the agents that a policy plays in each environment
    needs: Needs = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "needs", self.algorithm.needs(self.shape))
        if not (self.run.horizon or self.run.horizon_seconds):
            raise InputError("schedules need an end: horizon and horizon_seconds are both none.")
        if self.env.cost_limits and not self.definition.takes_cost_limits:
            raise InputError(
                f"{self.definition.name} can't keep a cost limit. Use ppo, a2c, sac or td3."
            )
        if self.limits.steps == 0 and not self.run.demonstrations:
            raise InputError("steps must be at least 1, unless there are demonstrations to clone.")
        if self.has_held_out and not self.evaluation.eval_episodes:
            raise InputError("a held-out environment is for evaluation, and eval_episodes is 0.")
        if self.run.num_envs > _MOST_SEPARATE_ENVS and not self.is_batch:
            raise InputError(f"num_envs may be up to {_MOST_SEPARATE_ENVS}, but for a batch.")
        if self.agents.pool_share + self.agents.random_share > 1:
            raise InputError("pool_share and random_share may add up to 1 at most.")
        if len(self.run.env_list or ()) > self.run.num_envs:
            raise InputError(f"env_list is longer than num_envs, which is {self.run.num_envs}.")

    @property
    def has_held_out(self) -> bool:
        return bool(self.run.eval_env) or any(key.startswith(HELD_OUT) for key in self.env_args)

    @property
    def shape(self) -> RunShape:
        return RunShape(
            num_envs=self.run.num_envs * self.slots,
            rollout_length=self.run.rollout_length,
            stack=self.net.stack,
            has_memory=bool(self.net.memory),
        )

    @property
    def actors(self) -> int:
        """How many ways the environments can be shared out."""
        columns = self.needs.envs_per_actor
        return 1 if self.is_batch else self.run.num_envs * math.gcd(columns, self.slots) // columns

    def flat(self) -> dict[str, Any]:
        run, limits, *others = (msgspec.structs.asdict(getattr(self, name)) for name in GROUPS)
        values = run | limits | dataclasses.asdict(self.algorithm)
        for group in others:
            values |= group
        return {key: value for key, value in values.items() if key not in self.idle}
