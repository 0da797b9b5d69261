"""A JoyRL file's keys, and a record of which of them have had an effect."""

import difflib
from typing import Any

import yaml

from briskrl.core.errors import InputError, unknown
from briskrl.settings import values

_SECTIONS = ("general_cfg", "algo_cfg", "env_cfg")
_MOST_NESTING = 16
_NO_EFFECT = {
    "new_step_api": "Gymnasium has only the new one",
    "show_fig": "`briskrl report` shows the curves",
    "save_fig": "every run saves curve.svg",
    **dict.fromkeys(
        ("render", "render_mode"), "training opens no window; see `briskrl eval --watch`"
    ),
    **dict.fromkeys(("continuous", "action_type", "action_type_list"), "the action space decides"),
    **dict.fromkeys(("collect_eps", "min_reward", "collect_traj"), "there is no collect mode"),
    **dict.fromkeys(
        ("mp_backend", "is_learner_async", "n_learners", "interactor_device", "share_buffer"),
        "the layout is chosen for this machine",
    ),
    **dict.fromkeys(
        ("model_save_fre", "policy_summary_fre", "interact_summary_fre"),
        "saving, evaluating and logging have periods of their own",
    ),
}
# Real keys that could be taken for misspellings of those that we read.
_SELDOM_READ = ("share_optimizer", "reward_threshold_limit", "per_beta_annealing", "batch_episode")


def _load(content: bytes) -> Any:
    try:
        depth = 0
        for event in yaml.parse(content, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            # An alias lets a small file expand without limit.
            if depth > _MOST_NESTING or isinstance(event, yaml.AliasEvent):
                _refuse_rl_zoo(content)
                raise InputError(f"aliases, and nesting over {_MOST_NESTING} deep, aren't read.")
        return yaml.safe_load(content)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise InputError(f"not valid YAML{where}: {getattr(error, 'problem', error)}.") from error


def _refuse_rl_zoo(content: bytes) -> None:
    if b"n_timesteps" in content.lower() and b"algo_cfg" not in content.lower():
        raise InputError(
            "this is a file of RL Baselines3 Zoo's hyperparameters, which briskrl doesn't read. "
            "--preset sb3 has Stable-Baselines3's defaults; give the rest with --set."
        )


def _spelt(key: object) -> str:
    return "_".join(str(key).lower().replace("-", " ").split())


class Keys:
    """`general_cfg` and `algo_cfg` are merged, as JoyRL merges them."""

    def __init__(self, content: bytes) -> None:
        document = _load(content)
        _refuse_rl_zoo(content)
        if not isinstance(document, dict):
            raise InputError(
                "a JoyRL file has the sections general_cfg and algo_cfg; this has neither."
            )
        self.given: dict[str, Any] = {}
        self.env: dict[str, Any] = {}
        self.idle: dict[str, str] = {}  # why a key that was read has no effect after all
        self._asked: set[str] = set()
        for name, section in document.items():
            if (name := _spelt(name)) == "version":
                continue
            if name not in _SECTIONS:
                raise unknown("section", name, _SECTIONS)
            if not isinstance(section or {}, dict):
                raise InputError(f"{name} must hold `key: value` lines.")
            if name == "env_cfg":
                self.env = {str(key): value for key, value in (section or {}).items()}
            else:
                self.given |= {_spelt(key): value for key, value in (section or {}).items()}

    def raw(self, key: str) -> Any:
        self._asked.add(key)
        return self.given.get(key)

    def get(self, names: str, default: Any, annotation: Any) -> Any:
        """`names` are a key's spellings in the two layouts. The first that is given counts."""
        self._asked.update(names.split())
        found = [name for name in names.split() if name in self.given]
        if not found:
            return default
        self.idle |= dict.fromkeys(found[1:], f"{found[0]} is given")
        return values.convert(found[0], self.given[found[0]], annotation)

    def notes(self) -> list[str]:
        """JoyRL passes over any key that it doesn't know. Here, a likely misspelling is refused."""
        by_reason: dict[str, list[str]] = {}
        for key, value in self.given.items():
            if key in self._asked and key not in self.idle:
                continue
            reason = self.idle.get(key) or _NO_EFFECT.get(key)
            absent = self._asked - self.given.keys()
            if not reason and value not in (None, []) and key not in _SELDOM_READ:
                for near in difflib.get_close_matches(key, absent, n=1, cutoff=0.88):
                    raise InputError(f"unknown key {key!r}. Did you mean {near!r}?")
            by_reason.setdefault(reason or "briskrl has no such setting", []).append(key)
        return [f"no effect: {', '.join(names)} ({why})." for why, names in by_reason.items()]
