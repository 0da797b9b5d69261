"""The algorithms that learn action values from a replay: DQN, Ape-X and R2D2."""
