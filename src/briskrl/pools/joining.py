"""Joining a Ray cluster. Nothing here ever starts one."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from urllib.parse import urlsplit

from briskrl.core.errors import InputError, require_extra

_SECONDS_TO_REACH, _SECONDS_TO_JOIN = 5, 18


@contextmanager
def joined(address: str) -> Iterator[int]:
    """Yields the number of CPUs that the cluster has free."""
    require_extra("--cluster", "ray", "ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    own_address = _reach(address)
    import ray

    if ray.is_initialized():
        raise InputError(
            "this process has already joined a Ray cluster. Call ray.shutdown() first."
        )
    outcome: Future[None] = Future()

    def join() -> None:
        try:
            # Given no address of its own, Ray would find one by aiming at a public DNS server.
            ray.init(address, _node_ip_address=own_address, logging_level=logging.ERROR)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    # Ray would keep trying for many minutes, and can't be told not to.
    threading.Thread(target=join, daemon=True).start()
    try:
        outcome.result(_SECONDS_TO_JOIN)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or f"no answer in {_SECONDS_TO_JOIN} s"
        raise InputError(
            f"can't join a Ray cluster at {address}: {cause.rstrip('.')}. This machine must be one "
            "of its nodes, with the same RAY_AUTH_MODE and token."
        ) from error
    try:
        yield int(ray.available_resources().get("CPU", 0))
    finally:
        ray.shutdown()


def _reach(address: str) -> str:
    """Returns this machine's address, as the head sees it."""
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise InputError(
            f"--cluster must be the head's HOST:PORT, as `ray start` prints it: got {address!r}."
        )
    try:
        with socket.create_connection((host, port), _SECONDS_TO_REACH) as link:
            return str(link.getsockname()[0])
    except OSError as error:
        raise InputError(
            f"can't reach a Ray cluster at {address}: {error}. Start one with `ray start --head`."
        ) from error
