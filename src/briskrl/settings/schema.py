"""All the settings of a run. Users see one flat list of names; each part gets its own group."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from briskrl.algorithms.a2c import A2CSettings
from briskrl.algorithms.a3c import A3CSettings
from briskrl.algorithms.apex import ApeXSettings
from briskrl.algorithms.dfp import DFPSettings
from briskrl.algorithms.dqn import DQNSettings
from briskrl.algorithms.experience import ReplaySettings
from briskrl.algorithms.impala import IMPALASettings
from briskrl.algorithms.ppo import PPOSettings
from briskrl.algorithms.q_learner import QSettings
from briskrl.algorithms.shared import LearnerSettings
from briskrl.core.errors import InputError
from briskrl.core.ranges import Count, Natural, Positive, Seconds, Stack, Width, Widths
from briskrl.core.specs import Activation, NetworkName
from briskrl.envs.atari.ids import AtariSettings
from briskrl.envs.task import EnvSettings

ALGORITHMS: dict[str, type[LearnerSettings]] = {
    "ppo": PPOSettings,
    "a2c": A2CSettings,
    "a3c": A3CSettings,
    "impala": IMPALASettings,
    "dqn": DQNSettings,
    "apex": ApeXSettings,
    "r2d2": ApeXSettings,
    "dfp": DFPSettings,
}
PRESETS = ("fast", "paper", "sb3")


class RunSettings(Struct, frozen=True, kw_only=True):
    env: str
    algo: str = "ppo"
    preset: str = "fast"
    seed: Natural = 0
    horizon: Count = 1_000_000
    num_envs: Annotated[int, Meta(ge=1, le=4096)] = 1
    rollout_length: Count = 2048
    env_list: Annotated[tuple[str, ...], Meta(max_length=4096)] | None = None
    save_seconds: Positive = 60.0
    step_timeout: Seconds | None = 300.0


class Limits(Struct, frozen=True, kw_only=True):
    steps: Count | None = None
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
    eval_max_steps: Count = 10_000


class NetSettings(Struct, frozen=True, kw_only=True):
    network: NetworkName = "mlp"
    hidden: Widths | None = None
    value_hidden: Widths | None = None
    activation: Activation = "tanh"
    stack: Stack = 1
    differences: bool = False
    memory: Literal["lstm"] | None = None
    memory_size: Width = 64


class LayoutSettings(Struct, frozen=True, kw_only=True):
    engine: Literal["auto", "compiled", "torch"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    workers: Natural | Literal["auto"] = "auto"
    threads: Count | Literal["auto"] = "auto"
    worker_timeout: Seconds = 3600.0


def groups(algo: str) -> dict[str, type[Struct]]:
    return {
        "run": RunSettings,
        "limits": Limits,
        "algorithm": ALGORITHMS[algo],
        "net": NetSettings,
        "env": EnvSettings,
        "atari": AtariSettings,
        "evaluation": EvalSettings,
        "layout": LayoutSettings,
    }


@dataclass(frozen=True)
class Settings:
    run: RunSettings
    limits: Limits
    algorithm: LearnerSettings
    net: NetSettings
    env: EnvSettings
    atari: AtariSettings
    evaluation: EvalSettings
    layout: LayoutSettings
    env_args: dict[str, Any]
    idle: tuple[str, ...]  # the settings for games that this environment has no use for

    def __post_init__(self) -> None:
        s, length, envs = self.algorithm, self.run.rollout_length, self.run.num_envs
        if isinstance(s, A3CSettings) and envs % s.envs_per_actor:
            raise InputError(
                f"envs_per_actor is {s.envs_per_actor}, and must divide num_envs, {envs}."
            )
        if isinstance(s, IMPALASettings | ApeXSettings) and (s.queue_size or envs) < envs:
            raise InputError(
                f"queue_size must be at least num_envs, {envs}: each has one under way."
            )
        if isinstance(s, IMPALASettings) and s.loss_reduction == "sum" and s.normalize_advantages:
            raise InputError("loss_reduction=sum needs normalize_advantages=false.")
        if len(self.run.env_list or ()) > envs:
            raise InputError(f"env_list is longer than num_envs, which is {envs}.")
        if not isinstance(s, ReplaySettings):
            return
        if s.replay_steps < self.least_replay:
            raise InputError(
                f"replay_steps is {s.replay_steps}, too few for a rollout of each environment. "
                f"It must be at least {self.least_replay}."
            )
        if isinstance(s, DQNSettings) and s.epsilon_hold > length:
            raise InputError(f"epsilon_hold must be at most rollout_length, which is {length}.")

    @property
    def least_replay(self) -> int:
        return self.run.num_envs * (
            self.run.rollout_length + self.net.stack + 1 + self._stride_room
        )

    @property
    def _stride_room(self) -> int:
        """So that some window's start is always held, and for DFP its future."""
        s = self.algorithm
        if isinstance(s, DFPSettings):
            return s.offsets[-1]
        return s.stride(bool(self.net.memory)) - 1 if isinstance(s, QSettings) else 0

    @property
    def actors(self) -> int:
        """How many ways the environments can be shared out."""
        s = self.algorithm
        return self.run.num_envs // (s.envs_per_actor if isinstance(s, A3CSettings) else 1)

    @property
    def depth(self) -> int:
        """Orders that an actor may hold."""
        s = self.algorithm
        if isinstance(s, IMPALASettings | ApeXSettings) and s.queue_size:
            return min(2, s.queue_size // self.run.num_envs)
        return 2 if s.is_asynchronous and not isinstance(s, A3CSettings) else 1

    def flat(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name in groups(self.run.algo):
            values |= msgspec.structs.asdict(getattr(self, name))
        return {key: value for key, value in values.items() if key not in self.idle}
