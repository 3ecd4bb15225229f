"""The app's server, without a browser."""

import base64
import io
import socket
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock
from zipfile import ZipFile

import httpx
import numpy as np
import pytest
from support import casdyf, cut_off, hazed, save, scene

from casdyf_basicsr import load_network
from casdyf_basicsr.app import launch, routes
from casdyf_basicsr.app.album import IDLE_SECONDS, MOST_ALBUMS
from casdyf_basicsr.app.guard import is_own_address
from casdyf_basicsr.app.preview import SIDE, Preview
from casdyf_basicsr.images import Photo, decode
from casdyf_basicsr.utils.errors import CasdyfError


@pytest.fixture(scope="module")
def client():
    with closing(launch(device="cpu")) as running, connect(running) as x:
        yield x


def connect(running):
    return httpx.Client(base_url=running.url, timeout=120, trust_env=False)


def new_album(client):
    return {"Album": client.post("/open", headers={"Album": "none"}).json()}


def add(client, album, path, name=None):
    return client.post("/add", params={"name": name or path.name}, content=path.read_bytes(), headers=album)


def test_a_result_goes_once_and_only_to_its_own_page(client):
    photo, hers, his = save("a.jpg", hazed(scene(0))), new_album(client), new_album(client)
    choices = {"photos": [add(client, hers, photo).json()], "weights": "dcp", "strength": 1}
    assert {client.post(path, json=choices, headers=his).status_code for path in ("/preview", "/download")} == {410}

    assert client.post("/download", json=choices, headers=hers).json() == {"name": "a.jpg", "errors": []}
    casdyf("dehaze", photo, "-w", "dcp", "-o", "out")
    assert client.post("/result", headers=his).status_code == 404
    assert client.post("/result", headers=hers).content == Path("out/a.jpg").read_bytes()
    assert client.post("/result", headers=hers).status_code == 404


@pytest.mark.parametrize(
    ("change", "message"),
    [({"strength": 7}, "strength must be"), ({"weights": "b"}, "Reload"), ({"photos": ["b.png"]}, "no longer has")],
)
def test_bad_choices_are_refused(client, change, message):
    album, photo = new_album(client), save("a.png", scene(0))
    save("b.png", scene(0))  # a file is never opened by its path
    choices = {"photos": [add(client, album, photo).json()], "weights": "levels", "strength": 1}
    assert message in client.post("/preview", json=choices | change, headers=album).json()["detail"]


def test_another_site_cannot_use_the_app(client):
    assert client.post("/open").status_code == 422
    asking = {"Origin": "null", "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "album"}
    assert "Access-Control-Allow-Origin" not in client.options("/open", headers=asking).headers


@pytest.mark.parametrize(
    "foreign",
    [
        {"Host": "foreign.example"},
        {"Host": "foreign.example", "Origin": "http://foreign.example"},
        {"Origin": "http://foreign.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused(client, foreign):
    assert client.post("/open", headers={"Album": "none"} | foreign).status_code == 403
    assert {client.get(path, headers=foreign).status_code for path in ("/", "/static/page.js")} == {403}


@pytest.mark.parametrize(
    ("host", "own", "foreign"),
    [
        ("127.0.0.1", ["127.0.0.1:80", "LocalHost:9000", "[::1]:80"], ["192.0.2.7", "box", "localhost.a.b", "", "["]),
        ("0.0.0.0", ["192.0.2.7:80", "[2001:db8::7]:80", "box:80", "box.local", "localhost"], ["box.example"]),
        ("Box.example", ["box.example:80", "192.0.2.7"], ["other.example"]),
    ],
)
def test_which_addresses_are_the_apps_own(monkeypatch, host, own, foreign):
    monkeypatch.setattr(socket, "gethostname", lambda: "Box")
    assert [address for address in own + foreign if is_own_address(address, host)] == own


def test_all_pages_share_one_limit_and_what_is_refused_or_closed_does_not_count(start, scratch, monkeypatch):
    photo = save("a.png", scene(0))
    cut_off(damaged := save("damaged.png", scene(0)))
    monkeypatch.setattr(routes, "MOST_BYTES", photo.stat().st_size)
    with connect(start()) as client:
        hers, his = new_album(client), new_album(client)
        assert "damaged" in add(client, new_album(client), damaged).json()["detail"]
        assert add(client, hers, photo).is_success
        for album in (hers, his):
            assert "at a time" in add(client, album, photo).text
        assert len(list(scratch.rglob("*.png"))) == 1
        client.post("/remove", params={"name": "a.png"}, headers=hers)
        assert add(client, his, photo).is_success
        client.post("/close", headers=his)
        assert add(client, hers, photo).is_success


def test_the_album_that_was_used_longest_ago_makes_room(client):
    albums = [new_album(client) for _ in range(MOST_ALBUMS)]
    client.post("/progress", headers=albums[0])
    new_album(client)
    assert [client.post("/progress", headers=album).status_code for album in albums[:3]] == [200, 410, 200]


def test_a_photo_with_the_name_of_a_closed_one_has_its_own_preview(client):
    album = new_album(client)
    add(client, album, save("a.png", scene(0, 24, 32)))
    client.post("/remove", params={"name": "a.png"}, headers=album)
    photo = save("a.png", scene(1, 40, 16))
    name = client.post("/add?name=a.png&shown=false", content=photo.read_bytes(), headers=album).json()
    url = client.post("/original", params={"name": name}, headers=album).json()
    assert (name, decode(base64.b64decode(url.partition(",")[2]), "").rgb.shape) == ("a.png", (40, 16, 3))


def test_the_names_of_weights_stay_text():
    with closing(launch({"<b>": "dcp"}, device="cpu")) as running:
        page = httpx.get(running.url, trust_env=False, timeout=60).text
    assert ("<b>" in page, "&lt;b&gt;" in page) == (False, True)


def test_closing_frees_the_port_and_removes_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with closing(launch(device="cpu")) as running, connect(running) as client:
        add(client, new_album(client), save("a.png", scene(0)))
        (uploaded,) = tmp_path.glob("casdyf-*/**/a.png")
        with pytest.raises(CasdyfError, match=r"Cannot listen on 127\.0\.0\.1, port"):
            casdyf("app", "--port", client.base_url.port)
    assert not uploaded.exists()
    assert not list(tmp_path.glob("casdyf-*"))
    socket.create_server(("127.0.0.1", client.base_url.port)).close()


@pytest.mark.parametrize(
    ("weights", "message"), [(["a=missing.pth"], r"missing\.pth"), (["a=dcp", "-w", "a=levels"], "Two weights")]
)
def test_bad_weights_stop_the_command_before_it_serves(weights, message):
    with pytest.raises(CasdyfError, match=message):
        casdyf("app", "-w", *weights)


def test_what_is_no_photo_is_refused_and_photos_of_one_name_are_kept(client):
    first, second, album = save("1.png", scene(1)), save("2.png", scene(2)), new_album(client)
    names = [add(client, album, photo, "a.png").json() for photo in (first, second)]
    Path("weights").write_bytes(b"PK\3\4")
    for name, start in {
        "../a.png": "'../a.png' is not",
        "a.mp4": "a.mp4 is a video",
        "a.pth": "a.pth is damaged",
        "a.png": "3/a.png is damaged",
        "a" * 300: "Cannot store aaa",
    }.items():
        assert add(client, album, Path("weights"), name).json()["detail"].startswith(start)

    client.post("/download", json={"photos": names, "weights": "dcp", "strength": 0}, headers=album)
    with ZipFile(io.BytesIO(client.post("/result", headers=album).content)) as archive:
        assert archive.namelist() == ["1/a.png", "2/a.png"]
        assert np.array_equal(decode(archive.read("2/a.png"), "").rgb, scene(2))


def test_an_idle_album_closes_when_another_opens(client, monkeypatch):
    idle, busy = new_album(client), new_album(client)
    monkeypatch.setattr("casdyf_basicsr.app.album.time", Mock(monotonic=lambda: time.monotonic() + IDLE_SECONDS + 1))
    client.post("/progress", headers=busy)
    new_album(client)
    assert [client.post("/progress", headers=album).status_code for album in (idle, busy)] == [410, 200]


@pytest.mark.parametrize(("channels", "alpha"), [(3, False), (1, False), (3, True), (1, True)])
def test_a_preview_is_small_and_keeps_transparency(channels, alpha):
    pixels = hazed(scene(0, 20, 2 * SIDE)).astype(np.uint16) * 257
    opacity = np.where(pixels[..., :1] > 40000, 65535, 0).astype(np.uint16) if alpha else None
    url = Preview(Photo(pixels[..., :channels], opacity)).after(load_network("levels"), 1)
    shown = decode(base64.b64decode(url.partition(",")[2]), "")
    assert (shown.colour.shape, shown.alpha is not None) == ((10, SIDE, channels), alpha)
