"""The fingerprint of a run's inputs, by content, so that no old result passes for a new one's."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from briskrl.core.errors import InputError
from briskrl.envs import sources
from briskrl.envs.adapters.doom.scenarios import Scenario
from briskrl.envs.families import layers
from briskrl.envs.probe import EnvProbe
from briskrl.run.plan.fingerprint.content import DEFINITION, FILE, STATE, Content, is_users_code
from briskrl.run.plan.spec import RunSpec
from briskrl.run.plan.specify import Survey
from briskrl.run.train.demonstrations import most_bytes
from briskrl.run.train.pretraining import Pretraining
from briskrl.storage import demonstrations
from briskrl.storage.folder import RunFolder

Checksums = dict[str, dict[str, str]]
"""For each input, as a message names it, the checksum of each of its parts."""

PARENT = "the policy of --init-from"
"""It may train on, and that is nothing to a run that has already started from it."""
_ALGORITHM = "the code of the algorithm"
_DEMONSTRATIONS, _ARGUMENT = "the file of demonstrations", "the environment's argument "
_CONNECTION = "connection"  # a part that marks an argument as live, and not as data


class Change(NamedTuple):
    name: str
    is_setting: bool  # so that even an unfinished run can't go on with it
    alters_scores: bool


class Fingerprint:
    """What changes while the run goes on, such as a counter or a log, is state, and is left out."""

    def __init__(self, inputs: Mapping[str, object], known: Checksums) -> None:
        """`known` is of inputs that will not be looked at again."""
        self._inputs = inputs
        self._fixed: set[str] = set()
        self.checksums = known | self._look()

    @classmethod
    def of(cls, run_spec: RunSpec, found: Survey, pretraining: Pretraining) -> "Fingerprint":
        inputs = {
            _ARGUMENT + key: value
            for key, value in run_spec.settings.env_args.items()
            if not isinstance(value, int)  # the settings have it, or its hash if it is a secret
        }
        inputs["the code of the environment"] = _environment(found.probe)
        if found.held_out:
            inputs["the code of the held-out environment"] = _environment(found.held_out)
        inputs |= {
            _ALGORITHM: run_spec.settings.definition,
            "the encoder": _found(run_spec.encoder),
        }
        files = _starting_points(run_spec, pretraining)
        return cls(inputs, known={name: Content(value).parts for name, value in files})

    def _look(self) -> Checksums:
        checksums = {}
        for name, value in self._inputs.items():
            if name in self._fixed:
                continue
            content = Content(value, name.rpartition(" ")[2])
            checksums[name] = content.parts | ({} if content.is_whole else {_CONNECTION: STATE})
            # An environment gets a copy of such an argument, so only its files could change.
            is_data = name.startswith(_ARGUMENT) and content.is_whole and not callable(value)
            if is_data and not any(part.startswith(FILE) for part in content.parts):
                self._fixed.add(name)
        return checksums

    def refresh(self) -> Checksums:
        """Looks again, and marks what has changed since the first look as state."""
        for name, now in self._look().items():
            first = self.checksums[name]
            moved = (part for part in first | now if now.get(part) != first.get(part))
            # A file of code that is edited meanwhile is an edit all the same.
            first |= {part: STATE for part in moved if not part.startswith(DEFINITION)}
        return self.checksums

    def follow(self, old: Checksums) -> None:
        """Keeps what an earlier look found to be state, and the inputs that have gone since."""
        for name, parts in old.items():
            own = self.checksums.setdefault(name, parts)
            own |= {part: STATE for part, checksum in parts.items() if checksum == STATE}

    def changes_since(self, old: Checksums) -> list[Change]:
        changes = []
        for name in sorted(old.keys() & self.checksums):
            was, now = old[name], self.checksums[name]
            parts = [p for p in sorted(was.keys() & now) if STATE != was[p] != now[p] != STATE]
            files = [part for part in parts if part.startswith(FILE)]
            changes += [Change(f"the {part:.200}", False, name != _ALGORITHM) for part in files]
            if len(parts) > len(files):
                is_data = name.startswith(_ARGUMENT) and _CONNECTION not in now
                is_setting = is_data or name == _DEMONSTRATIONS
                changes.append(Change(name, is_setting, name not in (_ALGORITHM, PARENT)))
        return list(dict.fromkeys(changes))


def in_words(changes: list[Change]) -> str:
    names = " and ".join(change.name for change in changes[:5])
    return f"{names} {'has' if len(changes) == 1 else 'have'} changed"


def _found(code: object) -> object:
    """Once, since its file may be edited while the run goes on."""
    return code.find() if isinstance(code, sources.Named) else code


def _environment(probe: EnvProbe) -> object:
    source = probe.source
    if isinstance(source, Scenario):
        path = Path(source.path)
        return path.is_absolute() and path.read_text(errors="replace").split()
    if not isinstance(source, sources.Maker):
        return source
    *_, inner = every = list(layers(probe.env))
    # It has what a function passed to `gymnasium.make`.
    passed = getattr(getattr(inner, "spec", None), "kwargs", None) or {}
    passed = {key: value for key, value in passed.items() if key not in source.arguments}
    classes = [type(layer) for layer in every if is_users_code(type(layer))]
    return _found(source.factory), passed, classes, [*map(_found, source.wrappers)]


def _starting_points(run_spec: RunSpec, read: Pretraining) -> Iterator[tuple[str, Any]]:
    """A run that is resumed has not read them. It goes on even if they are gone."""
    run = run_spec.settings.run
    if run.demonstrations:
        with suppress(InputError):
            shown = read.demonstrations or demonstrations.read(run.demonstrations, most_bytes())
            yield _DEMONSTRATIONS, shown
    if run.init_from:
        with suppress(InputError):
            policy = (
                read.parent.policy if read.parent else RunFolder(run.init_from).policy("best")[1]
            )
            yield PARENT, policy.get("weights")
