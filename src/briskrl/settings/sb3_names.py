"""What Stable-Baselines3's and RL Baselines3 Zoo's settings are called here."""

from collections.abc import Container

_OURS = {
    "n_envs": "num_envs",
    "n_timesteps": "steps",
    "total_timesteps": "steps",
    "n_steps": "rollout_length",
    "n_epochs": "epochs",
    "batch_size": "minibatch_size",
    "ent_coef": "entropy_weight",
    "vf_coef": "value_weight",
    "clip_range": "clip",
    "target_kl": "kl_limit",
    "normalize_advantage": "normalize_advantages",
    "normalize": "normalize_observations",
    "rms_prop_eps": "optimizer_epsilon",
    "use_rms_prop": "optimizer",
    "policy": "network",
    "policy_kwargs": "hidden",
    "net_arch": "hidden",
    "activation_fn": "activation",
    "log_std_init": "first_noise",
    "frame_stack": "stack",
    "buffer_size": "replay_steps",
    "learning_starts": "heatup_steps",
    "train_freq": "update_every_steps",
    "gradient_steps": "update_every_steps",
    "tau": "target_tau",
    "policy_delay": "actor_every_updates",
    "target_policy_noise": "target_noise",
    "noise_std": "action_noise",
    "n_critics": "critics",
    "replay_buffer_class": "hindsight",
    "n_sampled_goal": "hindsight_share",
    "target_update_interval": "target_every_steps",
    "exploration_fraction": "epsilon_fraction",
    "exploration_initial_eps": "epsilon_start",
    "exploration_final_eps": "epsilon_end",
    "eval_freq": "eval_every",
    "n_eval_episodes": "eval_episodes",
}
# SB3 gives these names another meaning in its algorithms with a replay.
_OURS_WITH_A_REPLAY = {"ent_coef": "temperature", "n_steps": "n_step"}
_DIFFERENCES = {
    "rollout_length": "As there, each of num_envs environments plays that many; set that too.",
    "kl_limit": "It lowers the learning rate, and does not end the epochs early.",
    "first_noise": "It is the deviation itself, and not its log.",
    "hidden": "It is a list of widths. The value network's are value_hidden.",
    "update_every_steps": "It is train_freq times n_envs, divided by gradient_steps.",
    "temperature": "That is its first value. To fix it there, set target_entropy=none.",
}
_ADVICE = {
    "lr": "Did you mean 'learning_rate'?",
    "env_wrapper": "To wrap an environment, name a function that makes it, as file.py:name.",
    "env_kwargs": "Give each argument as --env-arg KEY=VALUE.",
    "tensorboard_log": "Every run writes TensorBoard's curves to its folder.",
    "clip_range_vf": "briskrl does not clip values.",
    "use_sde": "briskrl has no state-dependent exploration.",
}


def advice(key: str, known: Container[str]) -> str | None:
    for names in (_OURS_WITH_A_REPLAY, _OURS):
        if (ours := names.get(key, "")) in known:
            said = f"It is Stable-Baselines3's name. Here that is set by {ours}."
            return f"{said} {_DIFFERENCES[ours]}" if ours in _DIFFERENCES else said
    return _ADVICE.get(key)
