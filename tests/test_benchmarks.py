from benchmarks import unfinished


def test_a_run_is_kept_until_the_source_changes_or_its_benchmark_ends(monkeypatch, tmp_path):
    monkeypatch.setattr(unfinished, "_FOLDER", tmp_path)

    def score_of(key, score, commit="a"):
        monkeypatch.setattr(unfinished, "source_commit", lambda: commit)
        return unfinished.once("suite", key, lambda value: {"score": value}, score)["score"]

    assert score_of("Pong-1", 1) == 1
    assert score_of("Pong-1", 2) == 1
    assert score_of("Pong-2", 3) == 3
    assert score_of("Pong-1", 4, commit="b") == 4
    unfinished.forget("suite")
    assert score_of("Pong-1", 5) == 5
