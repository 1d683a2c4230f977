import psutil


def test_the_demo_corrects_a_mistake_through_the_real_service(gcbm, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("training.demo.tour.PER_CLASS", 15)
    before = set(psutil.Process().children(recursive=True))
    out = gcbm("demo", "--out", tmp_path / "demo", "--encoder", tiny_encoder).out
    truth = out.split("The sign is '")[1].split("'")[0]
    answers = [line.rpartition(": ")[2] for line in out.splitlines() if line.startswith("POST ")]
    assert not answers[0].startswith(truth)
    assert answers[-1].startswith(truth)
    assert "symbol, most at x" in out
    assert (tmp_path / "demo/where.png").read_bytes().startswith(b"\x89PNG")
    assert f"serve {tmp_path / 'demo' / 'bundle'}" in out
    assert set(psutil.Process().children(recursive=True)) <= before


def test_the_demo_leaves_a_users_folder_alone(gcbm, tmp_path):
    (tmp_path / "signs.csv").write_text("mine")
    assert "holds other files" in gcbm("demo", "--out", tmp_path, code=2).err
    assert (tmp_path / "signs.csv").read_text() == "mine"
