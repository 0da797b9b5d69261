"""The config.json of chagmgang/distributed_reinforcement_learning: a section for each agent.

Each key becomes a setting, or a note that it has no effect. The preset gives the rest.
"""

import json
from typing import Annotated, Any, Literal

from msgspec import Meta

from briskrl.core.errors import InputError, unknown
from briskrl.core.ranges import Count, Natural, Side, Weight
from briskrl.envs.adapters.atari import ids as atari_ids
from briskrl.settings import values
from briskrl.settings.algorithms import built_in_annotations
from briskrl.settings.layers import Config, Layer

# What its keys take for granted: an actor has one environment, and `entropy_coef` stays as it is.
_IMPLIED: dict[str, dict[str, Any]] = {
    "a3c": {"envs_per_actor": 1, "entropy_floor": 1.0},
    "impala": {"entropy_floor": 1.0},
    "apex": {},
    "r2d2": {},
}
_ALGORITHMS = tuple(_IMPLIED)
_RENAMED = {
    "num_actors": "num_envs",
    "model_output": "action_outputs",
    "trajectory": "rollout_length",
    "queue_size": "queue_size",
    "discount_factor": "gamma",
    "entropy_coef": "entropy_weight",
    "baseline_loss_coef": "value_weight",
    "start_learning_rate": "learning_rate",
    "gradient_clip_norm": "max_grad_norm",
    "lstm_size": "memory_size",
}
_OWN = (
    *("env", "available_action", "model_input", "batch_size", "seq_len", "burn_in"),
    *("reward_clipping", "end_learning_rate", "learning_frame", "server_ip", "server_port"),
    "optimization_method",
)
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_SMALLEST_FLOOR = 1e-12  # stands for a rate that ends at 0, since a floor is above it


def read(text: str, name: str | None) -> Config:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error}.") from error
    if not (isinstance(document, dict) and document):
        raise InputError(f"it should hold sections named {', '.join(_ALGORITHMS)}.")
    sections = {key.strip().lower(): section for key, section in document.items()}
    if name is None and len(sections) > 1:
        raise InputError(f"pick a section with --section. Choose from: {', '.join(sections)}.")
    algo = next(iter(sections)) if name is None else name.strip().lower()
    for known in (sections, _ALGORITHMS):
        if algo not in known:
            raise unknown("section", algo, known)
    if not isinstance(sections[algo], dict):
        raise InputError(f"section {algo} should hold keys and values.")
    return _Section(algo, {key.strip().lower(): v for key, v in sections[algo].items()}).config()


class _Section:
    def __init__(self, algo: str, keys: dict[str, Any]) -> None:
        for key in keys:
            if key not in (known := (*_RENAMED, *_OWN)):
                raise unknown("key", key, known)
        self._algo, self._keys = algo, keys
        self._is_q = algo in ("apex", "r2d2")
        self._config = Config(Layer({"algo": algo}, implied=_IMPLIED[algo]))
        self._settings = self._config.layer.values
        self._idle = {
            "server_port": "local actors need no port",
            "optimization_method": "the section's name picks the algorithm",
        }

    def config(self) -> Config:
        for key, ours in _RENAMED.items():
            if ours not in built_in_annotations(self._algo):
                why = "an actor waits for its gradient to be applied" if "queue" in key else None
                self._idle[key] = why or f"{self._algo} has no such term"
            elif key in self._keys:
                self._settings[ours] = self._get(key, built_in_annotations(self._algo)[ours])
        self._actors()
        self._inputs()
        self._batches()
        self._rate()
        if str(place := self._keys.get("server_ip", "localhost")).lower() not in _THIS_MACHINE:
            self._idle["server_ip"] = (
                f"the run is on this machine, not {place}; to use others, see --cluster"
            )
        notes = [
            f"no effect: {key} ({why})." for key, why in self._idle.items() if key in self._keys
        ]
        self._config.notes += notes
        return self._config

    def _get(self, key: str, annotation: Any, default: Any = None) -> Any:
        return values.convert(key, self._keys[key], annotation) if key in self._keys else default

    def _actors(self) -> None:
        settings, names = self._settings, self._keys.get("env")
        if not (isinstance(names, list) and names and all(isinstance(n, str) for n in names)):
            raise InputError("env must be a list with an environment's id for each actor.")
        actors = settings.setdefault("num_envs", len(names))
        counts = self._get("available_action", Annotated[tuple[Count, ...], Meta(max_length=4096)])
        for key, listed in (("env", names), ("available_action", counts or names)):
            if len(listed) != actors:
                raise InputError(f"{key} has {len(listed)} entries, but num_actors is {actors}.")
        if counts and max(counts) > settings.setdefault("action_outputs", max(counts)):
            raise InputError(
                f"available_action has {max(counts)}, but model_output is only "
                f"{settings['action_outputs']}."
            )
        settings["env"] = names[0]
        if len(set(names)) > 1:
            settings["env_list"] = names
        self._config.layer.action_counts = sorted(set(zip(names, counts or (), strict=False)))
        if settings.get("queue_size", actors) < actors:
            settings["queue_size"] = actors
            self._config.notes.append(
                f"queue_size is raised to {actors}: each actor has a trajectory under way."
            )

    def _inputs(self) -> None:
        settings = self._settings
        if shape := self._get("model_input", tuple[Side, Side, Annotated[int, Meta(ge=1, le=256)]]):
            settings["stack"] = shape[2]
            if atari_ids.parse(settings["env"], {}):
                settings["screen"] = shape[:2]
            else:
                self._idle["model_input"] = "beyond its stack: only Atari screens are resized"
        if "lstm_size" in self._keys:
            settings["memory"] = "lstm"
        match self._get("reward_clipping", Literal["abs_one", "soft_asymmetric"]):
            case "abs_one":
                settings["reward_clip"] = 1.0
            case "soft_asymmetric":
                settings |= {"reward_clip": None, "reward_squash": "soft_asymmetric"}

    def _batches(self) -> None:
        settings, length = self._settings, 1
        if self._is_q and (self._algo == "r2d2" or "memory" in settings):
            # What is left out is the paper's: 80 steps after a burn-in of 40.
            burn_in = self._get("burn_in", Natural, 40)
            if (length := self._get("seq_len", Count, burn_in + 80) - burn_in) < 1:
                raise InputError(
                    f"burn_in is {burn_in}, but must be less than seq_len, which includes it and "
                    f"is {length + burn_in}."
                )
            settings |= {"burn_in": burn_in, "sequence_length": length}
        else:
            self._idle |= dict.fromkeys(("seq_len", "burn_in"), "no sequences are replayed")
        batch = self._get("batch_size", Count)
        if self._is_q:
            if batch or length > 1:
                settings["minibatch_size"] = (batch or 64) * length
        elif self._algo == "a3c":
            self._idle["batch_size"] = "each update is one actor's trajectory"
        else:
            if batch:
                settings["batch_trajectories"] = batch
            if "value_weight" in settings:  # there it weighs half the squared error
                settings["value_weight"] /= 2

    def _rate(self) -> None:
        settings = self._settings
        if (end := self._get("end_learning_rate", Weight)) is not None:
            if end > settings.get("learning_rate", 0):
                raise InputError("end_learning_rate needs a start_learning_rate at least as large.")
            settings["learning_rate_floor"] = max(
                end and end / settings["learning_rate"], _SMALLEST_FLOOR
            )
        if frames := self._get("learning_frame", Count):
            game = atari_ids.parse(settings["env"], {})
            settings["learning_rate_steps"] = max(
                1, round(frames / (game.mean_skip if game else 1))
            )
