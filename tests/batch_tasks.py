"""Small batches of environments, in each library's manner."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList


class Clock(gymnasium.Env):
    """Shows its step and pays 1. Odd lengths end at a time limit, and even ones for real."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {"clock": 0}

    def step(self, action):
        self.t += 1
        ends, is_odd = self.t == self.length, self.length % 2 == 1
        seen = np.full(1, self.t, np.float32)
        return seen, 1.0, ends and not is_odd, ends and is_odd, {"clock": self.t}


class InTorch(VectorWrapper):
    """As ManiSkill: tensors, resets at once that it doesn't declare, and a batch of finals."""

    def __init__(self, env, keeps_final=True):
        super().__init__(env)
        self.metadata = {} if keeps_final else env.metadata
        self.keeps_final = keeps_final

    def reset(self, **options):
        import torch

        return torch.as_tensor(self.env.reset(**options)[0]), {}

    def step(self, actions):
        import torch

        *arrays, info = self.env.step(actions.numpy())
        own = {}
        if "final_obs" in info and self.keeps_final:
            finals = arrays[0].copy()
            finals[info["_final_obs"]] = np.stack(info["final_obs"][info["_final_obs"]])
            clock = {"clock": torch.as_tensor(info["final_info"]["clock"])}
            own = {"final_observation": torch.as_tensor(finals), "final_info": clock}
        return *map(torch.as_tensor, arrays), own


class Unsaid(VectorWrapper):
    """Doesn't say when it resets, and gives no final observations."""

    def __init__(self, env):
        super().__init__(env)
        self.metadata = {}

    def step(self, actions):
        return *self.env.step(actions)[:4], {}


MODES = ("NextStep", "SameStep", "Disabled", "sb3", "torch", "list NextStep", "list SameStep")


def batch_of(makers, mode):
    if mode == "sb3":
        from stable_baselines3.common.vec_env import DummyVecEnv

        return DummyVecEnv(makers)
    if mode.startswith(("list ", "unsaid ")):
        wrapper = DictInfoToList if mode.startswith("list") else Unsaid
        return wrapper(batch_of(makers, mode.split()[1]))
    if mode in ("torch", "lost"):
        return InTorch(SyncVectorEnv(makers, autoreset_mode="SameStep"), mode == "torch")
    return SyncVectorEnv(makers, autoreset_mode=mode)


def clocks(mode="NextStep", lengths=(2, 3)):
    return batch_of([lambda n=n: Clock(n) for n in lengths], mode)


class Broken(VectorEnv):
    single_observation_space = spaces.Box(-1, 1, (2,))
    single_action_space = spaces.Discrete(2)
    num_envs = 3

    def __init__(self, fault):
        self.fault = fault
        self.metadata = {"autoreset_mode": "soon" if fault == "mode" else AutoresetMode.NEXT_STEP}

    def reset(self, *, seed=None, options=None):
        return np.zeros((3, 2), np.float32), {}

    def step(self, actions):
        seen = np.zeros((2 if self.fault == "rows" else 3, 2), np.float32)
        rewards = {"scalar": 1.0, "nan": np.array([0, np.nan, 0])}.get(self.fault, np.ones(3))
        ends = np.array([False, False, self.fault == "at once"])
        ends = np.array([0, np.nan, 0]) if self.fault == "nan ending" else ends
        result = seen, rewards, ends, np.zeros(3, bool), {}
        return result[:4] if self.fault == "old" else result
