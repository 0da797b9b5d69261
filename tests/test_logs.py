"""Reading other tools' logs, as they wrote them and as a spreadsheet saves them again."""

import json
from pathlib import Path

import pytest

from briskrl.insight import table

MONITOR = '#{"t_start": 1.5, "env_id": "Maze-v0"}\nr,l,t\n1.5,10,0.25\n-2.0,1000,1.5\n30.0,5,2.0\n'
COACH = (
    "Episode #,Training Iter,Episode Length,Total steps,Epsilon,Training Reward,"
    "Loss/Mean,Loss/Min\n"
    "1,0.0,70.0,70.0,1.0,,,\n"
    "2,9.0,80.0,150.0,0.9998,2.0,1300000.5,1100000.0\n"
    "3,20.0,90.0,240.0,0.9996,0.0,700000.0,600000.0\n"
)


def saved(text):
    Path("log.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return Path("log.csv")


def reordered(text):
    first, header, *rows = text.splitlines()
    return "\n".join([first, header, *sorted(rows)])


@pytest.mark.parametrize(
    "resave",
    [
        str,
        reordered,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace("r\tl\tt", "R \tL \tT "),
        lambda text: "Results,,\n,,\n" + text.replace("\n-2", "\n,,\n  \n-2") + ",,\n",
        lambda text: text.replace(
            text.split("\n")[0], '"#{""t_start"": 1.5"," ""env_id"": ""Maze-v0""}",'
        ),
    ],
)
def test_a_monitor_file_reads_the_same_however_it_was_saved(resave):
    log = table.read(saved(resave(MONITOR)))
    assert log.env == "Maze-v0" and log.steps.tolist() == [10, 1010, 1015]
    assert log[table.SCORE].values.tolist() == [1.5, -2, 30]
    assert log[table.SECONDS].values.tolist() == [0.25, 1.5, 2]


def test_a_monitor_file_that_was_added_to_keeps_its_order():
    rows = [f"{k},1,{k % 20 + 1}.5,2021-03-03" for k in range(40)]
    log = table.read(saved("\n".join(["r,l,t,day", *rows])))
    assert log[table.SCORE].values.tolist() == [*range(40)]
    assert log[table.SECONDS].values[-1] == 41


def test_a_coach_log_is_diagnosed_without_its_clock(cli):
    codes = [finding["code"] for finding in json.loads(cli("diagnose", saved(COACH), "--json")[1])]
    assert codes == ["loss-scale", "still-exploring", "too-short"]
    assert "Epsilon is still 0.9996" in cli("diagnose", "log.csv")[1]
    diverged = saved(COACH.replace("700000.0", "nan"))
    assert json.loads(cli("diagnose", diverged, "--json")[1])[0]["code"] == "diverged"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (MONITOR[:20], "cut off"),
        (MONITOR[:-8], "cut off"),
        ("r,l,t\n" + "1,2,30\n" * 20 + "1,2,3", "cut off in its last row"),
        ("r,l,t\n", "no episode"),
        ("name,age\nx,3\n", "not a log of episodes"),
        (bytes(range(256)) * 9, "not a log of episodes"),
        (MONITOR.replace("1000", '"1,000"'), "'l' has '1,000'"),
        (MONITOR.replace("-2.0", "nan"), "episode 2 is missing or NaN"),
        ("l,t\n1,2\n", "no column of scores"),
    ],
)
@pytest.mark.parametrize("command", [["diagnose"], ["report", "--out", "page.html"]])
def test_a_file_that_cannot_be_read_is_named(cli, command, content, cause):
    status, _, errors = cli(*command, saved(content))
    assert status == 2 and cause in errors and "log.csv" in errors and errors.count("\n") == 1
    assert not Path("page.html").exists()
