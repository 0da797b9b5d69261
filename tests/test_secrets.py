"""A password among an environment's arguments is neither printed nor saved."""

import argparse
from pathlib import Path

import pytest

import briskrl
from briskrl.core.secrets import is_secret
from tasks import Counter

KEY = "s3cr3t-0f-mine"


class Remote(Counter):
    def __init__(self, url, api_key, fails_at=-1):
        super().__init__()
        self.url, self.left = url, fails_at

    def step(self, action):
        self.left -= 1
        if not self.left:
            raise ConnectionError(f"no answer from {self.url}")
        return super().step(action)


WORDS = [f"{__file__}:Remote", "--out=run", f"--env-arg=url=db://me:{KEY}!@host/x"]
WORDS += ["--set=workers=0", "--set=num_envs=1", "--set=rollout_length=64"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("API_KEY", "abc"),
        ("dbPassword", 123456),
        ("accessToken", "abc"),
        ("openai_key", "a1b2c3d4e5f6a7b8c9"),
        ("server", "https://host/feed?symbol=A&apikey=abc"),
        ("dsn", "host=db user=me password=abc"),
        ("headers", {"Authorization": "abc"}),
        ("headers", [["Authorization", "abc"]]),
        ("command", "sim --password abc"),
        ("mirrors", ["ftp://me:abc@host"]),
        ("options", argparse.Namespace(client_secret="abc")),
        ("model", "ghp_0123456789abcdefghij"),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_form(name, value):
    assert is_secret(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("obs_key", "image"),
        ("max_tokens", 4096),
        ("eos_token", "</s>"),
        ("token_file", "~/.token"),
        ("use_auth", True),
        ("passengers", 5000),
        ("url", "https://host:8080/a"),
        ("author", "me"),
        ("pin_height", 1500),
    ],
)
def test_an_ordinary_argument_is_no_secret(name, value):
    assert not is_secret(name, value)


def written():
    return b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_secret_is_hidden_and_still_compared(cli):
    key = f"--env-arg=api_key={KEY}"
    said = cli("train", *WORDS, key, "--steps=100")[1]
    assert "api_key ***" in said and "api_key=***" in said
    said += "".join(cli("train", *WORDS, key, "--steps=200")[1:])
    assert "Resuming" in said
    status, _, refusal = cli("train", *WORDS, f"{key}2", "--steps=300")
    assert status == 2 and "api_key: was ***, now ***" in refusal
    assert "Give it again" in cli("eval", "run", "--env", WORDS[0])[2]
    assert cli("eval", "run", "--env", WORDS[0], WORDS[2], key)[0] == 0
    assert cli("report", "run", "--out=report.html")[0] == 0
    assert KEY not in said + refusal and KEY.encode() not in written()


def test_an_error_that_quotes_a_secret_is_scrubbed(cli):
    error = cli("train", *WORDS, "--env-arg=api_key=", "--env-arg=fails_at=1500")[2]
    assert "no answer from db://me:***@host" in error and Path("run/summary.json").exists()
    assert KEY.encode() not in written()


@pytest.mark.slow
def test_a_secret_that_an_older_release_saved_is_hidden_from_then_on(cli):
    cli("train", *WORDS, f"--env-arg=api_key={KEY}", "--steps=100")
    config = Path("run/config.toml")
    settings = config.read_text().partition("[env_args")[0]
    config.write_text(f'{settings}[env_args]\napi_key = "{KEY}"\nurl = "db://me:{KEY}!@host/x"\n')
    assert cli("eval", "run", "--env", WORDS[0])[0] == 0
    cli("report", "run", "--out=report.html")
    assert KEY not in Path("report.html").read_text("utf-8")
    briskrl.load("run").save("kept")
    assert KEY not in Path("kept/config.toml").read_text("utf-8")
    assert "Resuming" in cli("train", *WORDS, f"--env-arg=api_key={KEY}", "--steps=200")[1]
    assert KEY.encode() not in written()
