"""JoyRL's YAML for PPO. Each key becomes a setting, or a note that it has no effect."""

from typing import Any, Literal

import yaml

from briskrl.core.errors import InputError, unknown
from briskrl.core.ranges import Count
from briskrl.settings import values
from briskrl.settings.algorithms import built_in_annotations
from briskrl.settings.layers import Config, Layer, Test

# JoyRL's key: our setting, and JoyRL's default.
_RENAMED: dict[str, tuple[str, Any]] = {
    "seed": ("seed", 0),
    "train_eps": ("max_episodes", 100),
    "eval_eps": ("eval_episodes", 10),
    "eval_per_episode": ("eval_every_episodes", 5),
    "max_steps": ("max_episode_steps", 200),
    "ppo_type": ("objective", "clip"),
    "gamma": ("gamma", 0.99),
    "k_epochs": ("epochs", 4),
    "actor_lr": ("learning_rate", 3e-4),
    "critic_lr": ("value_learning_rate", 1e-3),
    "eps_clip": ("clip", 0.2),
    "entropy_coef": ("entropy_weight", 0.01),
    "train_batch_size": ("rollout_length", 256),
    "sgd_batch_size": ("minibatch_size", 32),
    "actor_hidden_dim": ("hidden", 256),
    "critic_hidden_dim": ("value_hidden", 256),
    "kl_lambda": ("kl_weight", 0.5),
    "kl_target": ("kl_target", 0.1),
    "kl_beta": ("kl_band", 1.5),
    "kl_alpha": ("kl_factor", 2),
}
# What JoyRL's code fixes.
_IMPLIED = {
    "num_envs": 1,
    "activation": "relu",
    "normalize_observations": False,
    "learning_rate_floor": 1.0,
    "clip_floor": 1.0,
    "entropy_floor": 1.0,
}
_NO_EFFECT = {
    "new_step_api": "Gymnasium has only the new one",
    "wrapper": "to wrap an environment, name a function that makes it, as file.py:name",
    "render": "training opens no window; see `briskrl eval --watch`",
    "show_fig": "`briskrl report` shows the curves",
    "save_fig": "every run saves curve.svg",
    "continuous": "the action space decides",
    "collect_eps": "there is no collect mode",
    "min_reward": "there is no collect mode",
}
_OWN = ("algo_name", "env_name", "mode", "device", "test_eps", "load_checkpoint", "load_path")
_SECTIONS = ("general_cfg", "algo_cfg")
_MOST_NESTING = 16


def _keys(content: bytes) -> dict[str, Any]:
    """Both sections, merged as JoyRL merges them."""
    try:
        depth = 0
        for event in yaml.parse(content, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            # An alias lets a small file expand without limit.
            if depth > _MOST_NESTING or isinstance(event, yaml.AliasEvent):
                raise InputError(f"aliases, and nesting over {_MOST_NESTING} deep, aren't read.")
        document = yaml.safe_load(content)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InputError(f"not valid YAML{where}: {getattr(error, 'problem', error)}.") from error
    if not isinstance(document, dict):
        raise InputError(
            "a JoyRL file has the sections general_cfg and algo_cfg; this has neither."
        )
    keys: dict[str, Any] = {}
    for name, section in document.items():
        if str(name).lower() not in _SECTIONS:
            raise unknown("section", str(name), _SECTIONS)
        if not isinstance(section or {}, dict):
            raise InputError(f"{name} must hold `key: value` lines.")
        keys |= {str(key).lower(): value for key, value in (section or {}).items()}
    for key in keys:
        if key not in (known := (*_RENAMED, *_NO_EFFECT, *_OWN)):
            raise unknown("key", key, known)
    return keys


def read(content: bytes) -> Config:
    keys = _keys(content)

    def get(key: str, default: Any, annotation: Any) -> Any:
        return values.convert(key, keys.get(key, default), annotation)

    settings: dict[str, Any] = {"algo": get("algo_name", "ppo", Literal["ppo"]), **_IMPLIED}
    for key, (ours, default) in _RENAMED.items():
        settings[ours] = get(key, default, built_in_annotations("ppo")[ours])
    for ours in ("hidden", "value_hidden"):
        if settings[ours] and len(settings[ours]) == 1:
            settings[ours] *= 2
    if "env_name" in keys:
        if not isinstance(keys["env_name"], str):
            raise InputError("env_name must be text, such as CartPole-v1.")
        settings["env"] = keys["env_name"]
    for key in ("new_step_api", "render", "show_fig", "save_fig", "continuous"):
        get(key, False, bool)

    config = Config(Layer(settings))
    config.prefers_cuda = get("device", "cpu", Literal["cpu", "cuda", "cuda:0"]) != "cpu"
    if not config.prefers_cuda:
        config.layer.values["device"] = "cpu"
    idle = dict(_NO_EFFECT)
    loads, episodes = get("load_checkpoint", False, bool), get("test_eps", 20, Count)
    if get("mode", "train", Literal["train", "test"]) == "test":
        path = keys.get("load_path")
        config.test = Test(str(path) if loads and path else None, episodes)
        used = {"env_name", "algo_name", "mode", "seed", "max_steps", "test_eps", "load_checkpoint"}
        idle |= {key: "mode is test" for key in (*_RENAMED, *_OWN) if key not in used}
        idle["load_path"] = "load_checkpoint is false"
        if loads:
            del idle["load_path"]
    else:
        idle |= dict.fromkeys(("test_eps", "load_checkpoint", "load_path"), "mode is train")
        other = (
            ("eps_clip",) if settings["objective"] == "kl" else [k for k in keys if k[:3] == "kl_"]
        )
        idle |= dict.fromkeys(other, f"ppo_type is {settings['objective']}")

    by_reason: dict[str, list[str]] = {}
    for key in keys:
        if key in idle:
            by_reason.setdefault(idle[key], []).append(key)
    config.notes = [f"no effect: {', '.join(names)} ({why})." for why, names in by_reason.items()]
    return config
