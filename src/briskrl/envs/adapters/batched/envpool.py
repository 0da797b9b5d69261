"""EnvPool, which takes a seed only as a pool is made."""

from typing import Any

from gymnasium.vector import VectorWrapper

from briskrl.envs.families import is_a, layers

_SEEDS = 2**30  # a copy's seed is the pool's plus its index, and must fit in 32 bits
_DRAWING = [f"_render_{name}" for name in ("mode", "env_id", "width", "height", "camera_id")]
_STAND_IN = "_briskrl_stand_in"


class Reseedable(VectorWrapper):
    """Stands in for a pool, so that a new one can take its place beneath the user's wrappers."""

    env: Any

    def __getattr__(self, name: str) -> Any:
        if name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reseed(self, seed: int) -> None:
        old = self.env
        config = old.spec.config._replace(seed=seed % _SEEDS)
        if "env_seed" in config._fields:
            config = config._replace(env_seed=[])
        self.env = type(old)(type(old.spec)(config))
        vars(self.env).update({key: vars(old)[key] for key in _DRAWING if key in vars(old)})

    def reset(self, *copies: Any, seed: Any = None, **options: Any) -> Any:
        """A pool warns of a seed."""
        return self.env.reset(*copies, **options)

    def step(self, *arguments: Any, **keywords: Any) -> Any:
        return self.env.step(*arguments, **keywords)


def pool_of(env: Any) -> Reseedable | None:
    return next((layer for layer in layers(env) if isinstance(layer, Reseedable)), None)


def reseedable(env: Any) -> Any:
    """Puts a `Reseedable` in the place of its pool, if it has one."""
    *wrappers, pool = layers(env)
    if not is_a(pool, "envpool", "EnvPoolMixin") or pool_of(env):
        return env
    if _STAND_IN not in vars(pool):  # a factory may return the same pool each time
        vars(pool)[_STAND_IN] = Reseedable(pool)
    stand_in = vars(pool)[_STAND_IN]
    if not wrappers:
        return stand_in
    setattr(wrappers[-1], "venv" if "venv" in vars(wrappers[-1]) else "env", stand_in)
    return env
