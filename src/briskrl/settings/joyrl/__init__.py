"""JoyRL's YAML, in both of its layouts. Each key becomes a setting, or is noted to have no effect.

The older layout has `general_cfg` and `algo_cfg`. The newer adds `env_cfg`, and lists of layers.
"""
