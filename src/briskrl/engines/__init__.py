"""What computes a network and its gradient. An engine knows layers and optimisers, and no RL."""
