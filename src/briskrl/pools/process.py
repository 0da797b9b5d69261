"""A worker in a process of its own: the parent's end, and the child's `serve`.

The child is a fresh interpreter. A fork would be unsafe after CUDA or OpenMP has started, and
multiprocessing's spawn would run the user's script again.
"""

import gc
import multiprocessing.connection
import os
import pickle
import subprocess
import sys
import traceback
from contextlib import closing, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from time import monotonic
from typing import Any

from briskrl.core.arrays import Arrays
from briskrl.core.errors import HUNG_STATUS, InputError, RunError, WorkerLost, ending
from briskrl.core.protocols import Worker
from briskrl.pools import shared
from briskrl.system.processes import DETACHED, die_with, end_family
from briskrl.system.start_up import importing

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_START = "import sys; sys.path[:] = sys.argv[4:]; from briskrl.pools.process import serve; serve()"
_SECONDS_TO_START, _SECONDS_TO_CLOSE = 60, 3


class WorkerProcess:
    def __init__(self, number: int, pickled_factory: bytes, slots: int) -> None:
        self._number = number
        self._job = (pickled_factory, slots)
        self._memory = shared.create()
        self._folder = Path.cwd()  # a replacement starts where the first did
        self._start(life=0)

    def attach(self, timeout: float) -> list[Arrays]:
        """Waits until the worker is ready, and returns its slots."""
        return shared.attach(self._memory, self.receive(timeout + _SECONDS_TO_START), self._job[1])

    def restart(self, life: int, timeout: float) -> None:
        """Waits until the new process is ready. It has the same slots."""
        self.connection.close()
        self.kill()
        self._process.wait()
        self._start(life)
        try:
            self.receive(timeout + _SECONDS_TO_START)
        except (InputError, RunError) as error:
            raise WorkerLost(f"worker {self._number} did not start again: {error}") from error

    def send(self, command: str, argument: Any = None) -> None:
        if not self._unanswered:
            self.last_heard = monotonic()
        self._unanswered += 1
        with suppress(OSError):  # `receive` will say how it died
            self.connection.send((command, argument))

    def receive(self, timeout: float | None = None) -> Any:
        try:
            if timeout is not None and not self.connection.poll(timeout):
                self.kill()
                raise WorkerLost(f"worker {self._number} gave no answer within worker_timeout.")
            reply = self.connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            if status == HUNG_STATUS:
                raise RunError(
                    f"an environment hung in worker {self._number}: see above."
                ) from None
            raise WorkerLost(f"worker {self._number} {ending(status)}.") from None
        self._unanswered -= 1
        self.last_heard = monotonic()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _start(self, life: int) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            handed = (theirs.fileno(), self._memory)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *map(str, (*handed, os.getpid(), *sys.path))],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                env=os.environ | _ONE_THREAD,
                **_handing_over(*handed),
                **DETACHED,  # Ctrl-C reaches the parent alone, which then saves
            )
        self._unanswered = 0
        self.send("start", (*self._job, life))

    def kill(self, gently: bool = False) -> None:
        """With whatever its environments have started."""
        end_family(self._process.pid, gently)

    def hang_up(self) -> None:
        self.connection.close()
        shared.release(self._memory)

    def reap(self) -> None:
        try:
            self._process.wait(_SECONDS_TO_CLOSE)
            self.kill(gently=True)  # it skipped Python's exit, which ends daemon children
        except subprocess.TimeoutExpired:
            self.kill()
            self._process.wait()


def _handing_over(pipe: int, memory: int) -> dict[str, Any]:
    """For `Popen`."""
    if sys.platform != "win32":
        return {"pass_fds": (pipe, memory)}
    os.set_handle_inheritable(pipe, True)
    return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [pipe]})}


def _take_over(pipe: int) -> Any:
    """No child inherits it, since an environment's would then hide our death."""
    if sys.platform == "win32":
        os.set_handle_inheritable(pipe, False)
        return multiprocessing.connection.PipeConnection(pipe)
    os.set_inheritable(pipe, False)
    return Connection(pipe)


def serve() -> None:
    """Ends when the parent hangs up, or dies."""
    socket, memory, parent = map(int, sys.argv[1:4])
    del sys.argv[1:]  # the user's code may parse it
    connection = _take_over(socket)
    # In a long step, it would not notice the socket close.
    die_with(parent, grace=_SECONDS_TO_CLOSE)
    with suppress(EOFError, ConnectionError):
        try:
            _obey(connection, memory)
        except (InputError, RunError) as error:
            connection.send(error)
        except Exception:
            connection.send(RunError(f"a worker failed:\n{traceback.format_exc()}"))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # unloading Numba and PyTorch would keep the parent waiting


def _obey(connection: Connection, memory: int) -> None:
    _, (pickled_factory, count, life) = connection.recv()
    with importing():
        worker: Worker = pickle.loads(pickled_factory)(life)  # from our parent, by a private socket
    gc.freeze()
    with closing(worker):
        slots = shared.attach(memory, worker.shapes(), count)
        connection.send(worker.shapes())
        kept: dict[str, Any] = {}
        while True:
            command, argument = connection.recv()
            if command == "work":
                connection.send(worker.work(slots[argument]))
            elif command == "state":
                connection.send(worker.state())
            elif command == "call":
                connection.send(worker.call(argument))
            elif command == "errand":
                connection.send(pickle.loads(argument)(kept))
            else:
                connection.send(worker.restore(argument))
