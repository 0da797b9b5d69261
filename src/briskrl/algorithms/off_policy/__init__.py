"""Off-policy actor-critics, for continuous actions: SAC and TD3."""
