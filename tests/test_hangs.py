"""`step_timeout` covers goal functions, and hangs that hold the global interpreter lock."""

import signal
import subprocess
import sys
import time

import pytest

import briskrl
from goal_tasks import Reach

pytestmark = [pytest.mark.slow, pytest.mark.posix]


class Hanging(Reach):
    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def compute_reward(self, achieved, desired, info):
        if achieved.size >= 4 * self.rows:
            time.sleep(1000)
        return super().compute_reward(achieved, desired, info)


def test_a_hang_in_compute_reward_is_named(train):
    cause = "(?s)trial of its goals.*0.2 s.*time.sleep"
    with pytest.raises(briskrl.RunError, match=cause):
        train(Hanging, env_args={"rows": 1}, step_timeout=0.2)
    with pytest.raises(briskrl.RunError, match="(?s)no answer in 0.2 s.*time.sleep"):
        train(lambda: time.sleep(1000), step_timeout=0.2)
    with pytest.raises(briskrl.RunError, match="`compute_reward`: it gave no answer in 0.5 s"):
        train(Hanging, env_args={"rows": 50}, algo="sac", step_timeout=0.5)


SCRIPT = """
import bdb, ctypes, os, re, signal, sys, time
from briskrl.system.watchdog import watched
from briskrl.system import watchdog

watchdog._GRACE, watchdog._SLACK = 0.4, 0.2

@watched
def step(code):
    exec(code)

class Debugger(bdb.Bdb):
    def user_line(self, frame):
        time.sleep(1.2), self.set_continue()

def hold_the_lock(seconds):
    end = time.monotonic() + seconds
    sys.setswitchinterval(1000)
    while time.monotonic() < end:
        pass
    sys.setswitchinterval(0.005)

with watchdog.watchdog(0.4):
    with watchdog.watchdog(300):  # as when a callback evaluates a run
        pass
    exec(sys.argv[1])
"""
HANGS = {
    'step(\'re.match("(a+)+$", 99 * "a" + "b")\')': 1,
    "step('ctypes.PyDLL(None).sleep(1000)')": 1,
    "step('sum(range(10**15))')": -9,  # which never checks for signals
}
SUSPENDS = "step('print(flush=True), os.kill(os.getpid(), signal.SIGSTOP), time.sleep(0.1)')"
NO_HANGS = [SUSPENDS, "hold_the_lock(2), step('')", "step('Debugger().set_trace()\\npass')"]


def start(code):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "script.py", code], **pipes)


@pytest.fixture
def runs(tmp_path):
    """Side by side, since they mostly wait."""
    (tmp_path / "script.py").write_text(SCRIPT)
    started = {code: start(code) for code in (*HANGS, *NO_HANGS)}
    yield started
    for run in started.values():
        with run:
            run.kill()


def test_only_an_environment_that_holds_the_lock_ends_the_run(runs):
    runs[SUSPENDS].stdout.readline()
    time.sleep(2)
    runs[SUSPENDS].send_signal(signal.SIGCONT)
    for code, run in runs.items():
        errors = run.communicate(timeout=60)[1]
        assert run.returncode == HANGS.get(code, 0), (code, errors)
        assert ("no answer in 0.4 s (step_timeout)" in errors) == (code in HANGS)
