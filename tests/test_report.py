"""The page, in a real browser, and the statistics behind it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from briskrl.insight import statistics, table
from briskrl.insight.digest import curves

HOSTILE = "<img src=x onerror=alert(1)><a href='x'>%{y}&amp;"


def test_interquartile_mean_and_intervals_by_hand():
    assert statistics.interquartile_mean(np.array([100.0, 1, 2, 3, 4, 5, 6, -50])) == 3.5
    assert statistics.mean_interval([1, 2, 3]) == pytest.approx((2 - 2.484, 2 + 2.484), abs=1e-3)
    assert statistics.mean_interval([1]) is None
    assert statistics.bootstrap([7, 7, 7], [2, 2]) == (5, 5, 5)


@pytest.mark.slow
def test_like_groups_seldom_have_a_winner_and_unlike_ones_do():
    pairs = np.random.default_rng(0).normal(size=(100, 2, 4)).tolist()
    assert sum(statistics.beats(a, b) or statistics.beats(b, a) for a, b in pairs) <= 8
    assert statistics.beats([480, 500, 490], [20, 60, 30]) and statistics.beats([5] * 3, [1] * 3)
    assert not statistics.beats([500, 500], [1, 2])


def test_bins_keep_the_mean_and_the_spread():
    rows, log = np.arange(4000), table.Table(np.arange(1.0, 4001))
    log.columns["loss/mean"] = table.Column("Loss/Mean", rows, 10 + 3.0 * (-1) ** rows)
    log.columns["loss/stdev"] = table.Column("Loss/Stdev", rows, np.full(4000, 4.0))
    (loss,) = curves(log, 30)["signals"]
    assert loss["name"] == "Loss" and len(loss["mean"]) <= 10
    assert np.nanmedian(np.array([loss["mean"], loss["spread"]], float), 1) == pytest.approx(
        [10, 5], rel=0.01
    )


@pytest.mark.slow
@pytest.mark.dependencies
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_works_offline_and_keeps_text_as_text(train, cli):
    Path("runs").mkdir()
    for seed in (0, 1):
        train("CartPole-v1", steps=2000, seed=seed).path.rename(f"runs/seed{seed}")
    train("CartPole-v1", steps=2000, gamma=0.5).path.rename(f"runs/{HOSTILE}")
    assert cli("eval", "runs/seed0", "--episodes=1", "--max-steps=9", "--video=clip.mp4")[0] == 0
    column = f"</script>{HOSTILE}"
    Path("other.csv").write_text(f"r,l,t,{column}\n1,5,1,3\n2,5,2,4\n")
    assert cli("report", "runs", "other.csv", "--out", "deep/page.html")[0] == 0

    with sync_playwright() as tool:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        browser = tool.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page, trouble = browser.new_page(offline=True), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("console", lambda note: note.type == "error" and trouble.append(note.text))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or trouble.append(r.url))
        page.goto(Path("deep/page.html").resolve().as_uri())

        def drawn():
            return page.evaluate("document.getElementById('score').data.map(t => [t.x, t.y])")

        seen = [drawn()]
        for axis in ("Episodes", "Wall-clock time"):
            page.locator("#axis").get_by_text(axis).click()
            seen.append(drawn())
        page.locator("#smoothing").fill("20")
        assert len({str(each) for each in [*seen, drawn()]}) == 4
        page.select_option("#signal", column)
        assert page.locator("#signal-chart .ytitle").text_content() == column
        assert HOSTILE in page.locator("#score .legendtext").all_text_contents()
        assert not page.locator("img, section a[*|href]").count()
        assert "gamma" in page.inner_text("#settings table") and "learning" in page.inner_text(
            "#time"
        )
        page.wait_for_function("() => document.querySelector('video').videoWidth > 0")
        assert not trouble
