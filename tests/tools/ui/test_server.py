import json
import shutil
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from shardline.pipeline import Dataset, Loader
from shardline.tools.ui.curves import curves_of
from shardline.training import Run
from tests.support import cli, words, write
from tests.training.lineage.support import write_run


@pytest.fixture
def ask(address):
    def ask(path, body=None, **headers):
        connection = HTTPConnection(urlsplit(address).netloc, timeout=120)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if body is None:
            connection.request("GET", path, headers=headers)
        else:
            headers["Content-Type"] = "application/json"
            connection.request("POST", path, json.dumps(body), headers)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    return ask


def test_it_listens_on_loopback_and_refuses_strangers(address, ask, served):
    assert urlsplit(address).hostname == "127.0.0.1"
    assert ask("/api/runs", Origin=address.rstrip("/"))[0] == 200
    assert ask("/api/runs", Host="localhost:9000", Origin="http://localhost:9000")[0] == 200
    for headers in [
        {"Host": "example.test"},
        {"Host": "localhost.example.test"},
        {"Host": "localhost:1@example.test"},
        {"Origin": "http://example.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
    ]:
        assert ask("/api/runs", **headers)[0] == 403
        assert (
            ask("/api/notes", {"run": "sweep/run1", "tag": "1", "remark": ""}, **headers)[0] == 403
        )
    assert not (served / "sweep" / "run1" / "notes.json").exists()


def test_nothing_outside_is_served(ask, served):
    outside, links = served.parent / "outside", served / "links"
    data = write(outside / "data", [sample | {"text": "hidden"} for sample in words(2)])
    write_run(outside / "run", user={"key": "hidden"})
    (outside / "lines").write_text('{"step": 1, "hidden": 1}\n')
    with Run(links / "fed", loader=Loader(Dataset(data), 1)) as run:
        run.log(1, loss=1)
    write_run(links / "curves")
    shutil.copytree(data, links / "shards")
    (links / "shards" / "shard-000000.tar").unlink()
    for name, target in [
        ("data", data),
        ("run", outside / "run"),
        ("curves/metrics.jsonl", outside / "lines"),
        ("shards/shard-000000.tar", data / "shard-000000.tar"),
    ]:
        (links / name).symlink_to(target)
    try:
        for path in [
            "/api/samples?dataset=../outside/data",
            f"/api/samples?dataset={data}",
            "/api/samples?dataset=links/data",
            "/api/samples?dataset=links/shards",
            "/api/run?run=../outside/run",
            "/api/run?run=links/run",
            "/api/curves?run=links/curves",
            "/api/step?run=links/fed&step=1",
            "/static/../app.py",
            "/static/%2e%2e/app.py",
        ]:
            assert ask(path)[0] == 404, path
        assert "hidden" not in ask("/api/runs?column=user/key")[1]
        condition = f"EXISTS(FROM%20read_text('{outside}/lines'))"
        assert ask(f"/api/samples?dataset=words&where={condition}")[0] == 400
    finally:
        shutil.rmtree(links)


def test_nothing_remote_is_fetched(ask, served, web, tmp_path):
    write(tmp_path / "data", words(2))
    with Run(served / "remote" / "run", loader=Loader(Dataset(f"{web.url}/data"), 1)) as run:
        run.log(1, loss=1)
    tar = f"{web.url}/data/shard-000000.tar"
    cli(
        "pack", "webdataset", tar, "--in-place", "--workers", 1, "--out", served / "remote" / "data"
    )
    web.requests.clear()
    try:
        for path in ("/api/step?run=remote/run&step=1", "/api/samples?dataset=remote/data"):
            status, text = ask(path)
            assert (status, "is remote" in text) == (404, True)
        assert not web.requests
    finally:
        shutil.rmtree(served / "remote")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/samples?dataset=words&page=x", None),
        ("/api/samples", None),
        ("/api/runs?filter=nothing", None),
        ("/api/step?run=spiky&step=999", None),
        ("/api/notes", {"run": "spiky"}),
        ("/api/importance", [1]),
    ],
)
def test_a_bad_request_gets_a_message(ask, path, body):
    status, text = ask(path, body)
    assert (status, list(json.loads(text))) == (400, ["error"])


def test_both_notes_may_be_sent_at_once(ask, served):
    notes = {"tag": "7", "remark": "a\nb"}
    status, text = ask("/api/notes", {"run": "sweep/run2"} | notes)
    assert (status, json.loads(text)) == (200, {"tag": 7, "remark": "a\nb", "user": {}})
    (served / "sweep" / "run2" / "notes.json").unlink()


def test_a_busy_port_or_a_missing_extra(address, served, monkeypatch):
    assert "another --port" in cli("ui", served, "--port", urlsplit(address).port, status=1).stderr
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert 'pip install "flask' in cli("ui", served, status=1).stderr


def test_a_long_curve_is_thinned_but_keeps_its_spike():
    lines = [{"step": 10 * n, "loss": 1.0, "peak_step": 10 * n - 3} for n in range(1, 20_000)]
    lines[12_345]["loss"] = 50.0
    lines[5000] |= {"loss": None}
    curve = curves_of(lines)["loss"]
    assert curve["step"][curve["value"].index(None)] == lines[5000]["step"]
    assert len(curve["step"]) <= 2002
    assert curve["traced"][curve["value"].index(50)] == 123_457
