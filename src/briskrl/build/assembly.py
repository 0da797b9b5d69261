"""Makes the actors, the pool and the algorithm of a run."""

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import cloudpickle
import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so that its threads get limited)
from threadpoolctl import threadpool_limits

from briskrl.algorithms.a2c import A2C
from briskrl.algorithms.dqn import DQN, DQNSettings
from briskrl.algorithms.normalizer import Normalizer
from briskrl.algorithms.on_policy import OnPolicyLearner, OnPolicySettings
from briskrl.algorithms.ppo import PPO, PPOSettings
from briskrl.algorithms.q_learner import QLearner
from briskrl.build import model
from briskrl.build.layout import Layout
from briskrl.core.errors import InputError, RunError
from briskrl.core.protocols import Algorithm
from briskrl.core.scaling import Scaling
from briskrl.core.seeds import generator
from briskrl.core.specs import ModelSpec
from briskrl.envs.task import Task
from briskrl.pools.local import LocalPool
from briskrl.replay.buffer import Replay
from briskrl.settings.schema import Settings
from briskrl.training.actor import Actor

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KINDS: dict[str, type[Algorithm]] = {"ppo": PPO, "a2c": A2C, "dqn": DQN}
_SAMPLES_PER_STEP = 4  # that learning gets through in the time of one step


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to make its actor."""

    task: Task
    spec: ModelSpec
    settings: Settings
    encoder: model.EncoderFactory | None

    def actor(self, engine: str, numbers: list[int]) -> Actor:
        run, envs = self.settings.run, {number: self.task.make() for number in numbers}
        network = model.network(self.spec, engine, self.encoder)
        hold = getattr(self.settings.algorithm, "epsilon_hold", 1)
        return Actor(
            envs, self.spec, network, self.settings.env, run.rollout_length, run.seed, hold
        )

    def why_unsendable(self) -> str | None:
        try:
            cloudpickle.dumps((self.task, self.encoder))
        except Exception as error:  # pickling runs the user's own code, which may raise anything
            return f"the environment can't be sent to another process ({error})"
        return None

    def pool(self, layout: Layout) -> LocalPool:
        shares = np.array_split(np.arange(self.settings.run.num_envs), layout.workers + 1)
        factories = [functools.partial(self.actor, layout.engine, s.tolist()) for s in shares]
        return LocalPool(factories, _KINDS[self.settings.run.algo].depth)

    def ready_pool(self, pool: LocalPool, layout: Layout, stack: ExitStack) -> LocalPool:
        """Waits for `pool`. Some environments can be made only in the process that defined them."""
        try:
            pool.wait_until_ready()
        except (InputError, RunError) as error:
            if self.settings.layout.workers != "auto":
                raise
            cause = str(error).splitlines()[-1]
            layout.choose("workers", 0, f"inline, since a worker failed: {cause}")
            pool.close()
            return stack.enter_context(closing(self.pool(layout)))
        return pool

    @property
    def effort(self) -> float:
        """Roughly what a training step costs, in steps that only act."""
        s = self.settings.algorithm
        if not isinstance(s, DQNSettings):
            return 1.0
        return 1 + s.minibatch_size / s.update_every_steps / _SAMPLES_PER_STEP

    def algorithm(self, layout: Layout) -> Algorithm:
        s, run, spec = self.settings.algorithm, self.settings.run, self.spec
        scaling = Scaling(spec)
        normalizer = Normalizer(spec, scaling)
        parts = (self.settings, spec, scaling, layout, self.encoder)
        if isinstance(s, DQNSettings):
            exponent = s.priority_exponent if s.prioritized else 0.0
            source = generator(run.seed, "replay")
            replay = Replay(spec, s.replay_steps, run.num_envs, exponent, source)
            q_learner = QLearner(s, model.q_engine(*parts), replay, scaling)
            return DQN(s, q_learner, normalizer, run.horizon)
        assert isinstance(s, OnPolicySettings)
        engine = model.engine(*parts)
        learner = OnPolicyLearner(s, engine, normalizer, run.horizon, bool(spec.memory))
        if isinstance(s, PPOSettings):
            return PPO(s, learner, generator(run.seed, "minibatches"))
        return A2C(learner)


@contextmanager
def one_thread(engine: str) -> Iterator[None]:
    """Actors share the cores, so each gets one thread. The learner takes more for its turn."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, user_api="blas"))
        if engine == "torch":
            from briskrl.nets.torch_model import torch_threads

            stack.enter_context(torch_threads(1))
            _keep_freed_memory()
        yield


def _keep_freed_memory() -> None:
    """glibc returns each minibatch's activations to the kernel, and faults them in again after."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
