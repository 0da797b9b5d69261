"""What an environment finds in the user's script, and so must find on a worker."""

import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec

from briskrl.envs import sources
from briskrl.envs.atari.ids import is_ale
from briskrl.envs.doom.scenarios import is_registered as is_doom


@dataclass(frozen=True)
class Surroundings:
    argv: list[str]
    registered: list[EnvSpec]

    @classmethod
    def here(cls) -> "Surroundings":
        registered = []
        for spec in list(gymnasium.registry.values()):
            if not (is_ale(spec.entry_point) or is_doom(spec.entry_point)):
                # One that can't be sent may well be of no use to this run.
                with suppress(Exception):
                    cloudpickle.dumps(spec := sources.sendable(spec))
                    registered.append(spec)
        return cls(list(sys.argv), registered)

    def adopt(self) -> None:
        sys.argv[:] = self.argv
        for spec in self.registered:
            gymnasium.registry.setdefault(spec.id, spec)
        # The user's modules may register the same ids again, as they are imported here.
        warnings.filterwarnings("ignore", ".*Overriding environment")
