"""What Stable-Baselines3's and RL Baselines3 Zoo's settings are called here."""

from collections.abc import Container

_OURS = {
    "n_envs": "num_envs",
    "n_timesteps": "steps",
    "total_timesteps": "steps",
    "n_steps": "rollout_length",
    "n_epochs": "epochs",
    "batch_size": "minibatch_size",
    "lr": "learning_rate",
    "ent_coef": "entropy_weight",
    "vf_coef": "value_weight",
    "clip_range": "clip",
    "target_kl": "kl_target",
    "normalize_advantage": "normalize_advantages",
    "normalize": "normalize_observations",
    "rms_prop_eps": "optimizer_epsilon",
    "use_rms_prop": "optimizer",
    "policy": "network",
    "policy_kwargs": "hidden",
    "net_arch": "hidden",
    "activation_fn": "activation",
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
_OURS_IN_SAC = {"ent_coef": "temperature"}
_ADVICE = {
    "env_wrapper": "To wrap an environment, name a function that makes it, as file.py:name.",
    "env_kwargs": "Give each argument as --env-arg KEY=VALUE.",
    "tensorboard_log": "Every run writes TensorBoard's curves to its folder.",
}


def advice(key: str, known: Container[str]) -> str | None:
    for names in (_OURS, _OURS_IN_SAC):
        if key in names and names[key] in known:
            return f"It is Stable-Baselines3's name. Here that is set by {names[key]}."
    return _ADVICE.get(key)
