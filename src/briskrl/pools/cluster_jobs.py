"""Whole runs as Ray tasks. Ray keeps its worker processes from one task to the next."""

import pickle
from collections.abc import Hashable
from typing import Any

import ray

from briskrl.core.errors import WorkerLost, brief


def _run(pickled_runner: bytes, job: Any) -> Any:
    return pickle.loads(pickled_runner)(job)  # from our driver


class ClusterJobs:
    def __init__(self, pickled_runner: bytes, cpus: int) -> None:
        self._runner = ray.put(pickled_runner)
        # The caller decides what a lost job is worth.
        self._task: Any = ray.remote(num_cpus=1, max_retries=0)(_run)
        self._others = ray.cluster_resources().get("CPU", 0) - cpus  # that were in use already
        self._keys: dict[Any, Hashable] = {}

    @property
    def size(self) -> int:
        """It follows the nodes, as they come and go."""
        return max(1, int(ray.cluster_resources().get("CPU", 0) - self._others))

    def submit(self, key: Hashable, job: Any) -> None:
        self._keys[self._task.remote(self._runner, job)] = key

    def next(self, timeout: float) -> tuple[Any, Any] | None:
        if not (ready := ray.wait(list(self._keys), timeout=timeout)[0]):
            return None
        key = self._keys.pop(ready[0])
        try:
            return key, ray.get(ready[0])
        except ray.exceptions.RayError as error:
            return key, WorkerLost(f"its worker was lost: {brief(str(error))}")

    def close(self) -> None:
        while self._keys:
            ray.cancel(self._keys.popitem()[0], force=True)
