import json
import subprocess
from ctypes.util import find_library
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

from helpers import COMMAND, TASKS
from tasks import Quiz

pytestmark = pytest.mark.slow


@pytest.mark.dependencies
@pytest.mark.parametrize(
    ("env", "name"),
    [("CartPole-v1", "a b/clip.gif"), ("PongDeterministic-v4", "-clip.mp4"), ("basic", "clip.MP4")],
)
def test_a_video_has_a_frame_for_each_step(train, cli, env, name):
    run = train(env, steps=8, num_envs=1, rollout_length=8, eval_episodes=0).path
    words = ("eval", run, "--episodes=2", "--max-steps=6", "--json")
    status, output, errors = cli(*words, f"--video={name}")
    assert status == 0, errors
    assert (result := json.loads(output)) == json.loads(cli(*words)[1])
    _, *frames = imageio_ffmpeg.read_frames(str(Path(name).resolve()))
    assert sum(result["lengths"]) <= len(frames) <= sum(result["lengths"]) + 2
    assert len(set(frames)) > 1 and np.frombuffer(frames[-1], np.uint8).std() > 5
    assert (run / f"last-video{name[-4:].lower()}").read_bytes() == Path(name).read_bytes()


def test_what_cannot_be_filmed_is_named(train, cli):
    run = train(Quiz, steps=8).path
    assert "must end in .mp4 or .gif" in cli("eval", run, "--video=clip.avi")[2]
    status, _, errors = cli("eval", run, f"--env={TASKS}:Quiz", "--video=clip.gif")
    assert status == 2 and "draws no pictures" in errors and list(Path.cwd().iterdir()) == [run]


def test_watching_needs_a_display(train, cli, monkeypatch):
    run = train("CartPole-v1", steps=8).path
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    status, output, _ = cli("eval", run, "--watch", "--episodes=2", "--max-steps=12")
    assert status == 0 and "95% interval" in output and "Protocol: raw scores" in output
    for name in ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    result = subprocess.run([*COMMAND, "eval", run, "--watch"], capture_output=True, text=True)
    assert result.returncode == 2 and "needs a display" in result.stderr


@pytest.mark.dependencies
@pytest.mark.skipif(not find_library("OSMesa"), reason="needs OSMesa")
def test_mujoco_is_filmed_with_no_display(train, monkeypatch):
    run = train("InvertedPendulum-v5", algo="td3", steps=8, eval_episodes=0).path
    for name in ("DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    words = [*COMMAND, "eval", run, "--episodes=1", "--max-steps=3", "--video=clip.mp4"]
    result = subprocess.run(words, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    *_, frame = imageio_ffmpeg.read_frames("clip.mp4")
    assert np.frombuffer(frame, np.uint8).std() > 5
