"""Makes the actors, the pool and the algorithm of a run."""

import ctypes
import functools
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import cloudpickle
import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that Numba calls, so that its threads get limited)
from threadpoolctl import threadpool_limits

from briskrl.algorithms.a2c import A2C
from briskrl.algorithms.normalizer import Normalizer
from briskrl.algorithms.on_policy import OnPolicyLearner
from briskrl.algorithms.ppo import PPO, PPOSettings
from briskrl.build import model
from briskrl.build.layout import Layout
from briskrl.core.protocols import Algorithm
from briskrl.core.scaling import Scaling
from briskrl.core.seeds import generator
from briskrl.core.specs import ModelSpec
from briskrl.envs.task import Task
from briskrl.pools.local import LocalPool
from briskrl.settings.schema import Settings
from briskrl.training.actor import Actor

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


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
        return Actor(envs, self.spec, network, self.settings.env, run.rollout_length, run.seed)

    def why_unsendable(self) -> str | None:
        try:
            cloudpickle.dumps((self.task, self.encoder))
        except Exception as error:  # pickling runs the user's own code, which may raise anything
            return f"the environment can't be sent to another process ({error})"
        return None

    def pool(self, layout: Layout) -> LocalPool:
        shares = np.array_split(np.arange(self.settings.run.num_envs), layout.workers + 1)
        factories = [functools.partial(self.actor, layout.engine, s.tolist()) for s in shares]
        kind = PPO if isinstance(self.settings.algorithm, PPOSettings) else A2C
        return LocalPool(factories, kind.depth)

    def algorithm(self, layout: Layout) -> Algorithm:
        settings, spec, scaling = self.settings, self.spec, Scaling(self.spec)
        engine = model.engine(settings, spec, scaling, layout, self.encoder)
        normalizer, horizon = Normalizer(spec, scaling), settings.run.horizon
        learner = OnPolicyLearner(
            settings.algorithm, engine, normalizer, horizon, bool(spec.memory)
        )
        if isinstance(settings.algorithm, PPOSettings):
            return PPO(settings.algorithm, learner, generator(settings.run.seed, "minibatches"))
        return A2C(learner)


@contextmanager
def one_thread(engine: str) -> Iterator[None]:
    """Actors share the cores, so each gets one thread. The learner takes more for its turn."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1, user_api="blas"))
        if engine == "torch":
            from briskrl.nets.torch_engine import torch_threads

            stack.enter_context(torch_threads(1))
            _keep_freed_memory()
        yield


def _keep_freed_memory() -> None:
    """glibc returns each minibatch's activations to the kernel, and faults them in again after."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
