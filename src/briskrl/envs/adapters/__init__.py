"""A `VectorEnv` for each kind of environment. Atari games and Doom use that of `single`."""
