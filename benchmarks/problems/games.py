"""MinAtar (Young and Tian 2019), whose ids exist only once it is asked to register them."""

import gymnasium


def minatar(game):
    from minatar.gym import register_envs

    if "MinAtar/Breakout-v1" not in gymnasium.registry:
        register_envs()
    return gymnasium.make(f"MinAtar/{game}-v1")
