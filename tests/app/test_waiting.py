"""What a user does, and what befalls the app, while the page waits for it."""

import io
import threading
from urllib.parse import urlparse

import numpy as np
import pytest
from browsing import HEIC, IN_CHROMIUM, Gated, as_download, command, hazy_photo, until, unzipped
from PIL import ExifTags, Image
from playwright.sync_api import expect

from casdyf_basicsr.app import routes
from casdyf_basicsr.images import read_photo
from casdyf_basicsr.photo import files

pytestmark = IN_CHROMIUM
CHANGES = {
    "strip": (lambda visitor: visitor.page.get_by_label("Remove location").check(), ["--strip-metadata"]),
    "png": (lambda visitor: visitor.page.get_by_label("Lossless").check(), ["--png"]),
    "weights": (lambda visitor: visitor.choose("dcp"), ["-w", "dcp"]),
    "strength": (lambda visitor: visitor.slide(0.5), ["--strength", 0.5]),
}


def located_photo():
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N", ExifTags.GPS.GPSLatitude: (43.0, 1.0, 2.0)}
    return hazy_photo("a.jpg", exif=exif)


def has_location(content):
    return ExifTags.IFD.GPSInfo in Image.open(io.BytesIO(content)).getexif()


def held_download(visitor, request):
    """Press Download, and return once its request is held."""
    held = visitor.hold(f"**/{request}*")
    visitor.click("Download")
    held.wait()
    return held


def arriving(visitor, cause):
    with visitor.page.expect_download() as event:
        cause()
    return event.value.suggested_filename, event.value.path().read_bytes()


@pytest.mark.parametrize("control", CHANGES)
def test_a_download_follows_a_control_that_changes_meanwhile(start, visit, control):
    change, arguments = CHANGES[control]
    photo = located_photo()
    for request in ("download", "result"):
        visitor = visit(start().url)
        visitor.drop(photo)
        held = held_download(visitor, request)
        change(visitor)
        name, content = arriving(visitor, held.release)
        assert has_location(content) == (control != "strip")
        assert (name, content) == as_download(*command(photo, *arguments))


def test_a_download_follows_a_slider_that_is_still_held(start, visit):
    photo = hazy_photo("a.jpg")
    visitor = visit(start().url)
    visitor.drop(photo)
    held = held_download(visitor, "result")
    visitor.page.get_by_label("Strength").hover(position={"x": 2, "y": 8})
    visitor.page.mouse.down()
    expect(visitor.page.get_by_label("Strength")).to_have_value("0")
    assert arriving(visitor, held.release) == as_download(*command(photo, "--strength", 0))


def test_a_cancelled_download_that_finishes_late_does_not_pass_for_the_next(start, visit, monkeypatch):
    written, let_go, finished = threading.Event(), threading.Event(), threading.Event()
    run, while_connected = files.run, routes.while_connected

    def run_and_linger(job, dehazer):
        run(job, dehazer)
        if not job.strip_metadata:
            written.set()
            let_go.wait()

    async def telling_when_finished(request, work):
        def telling():
            result = work()
            if let_go.is_set():
                finished.set()
            return result

        return await while_connected(request, telling)

    photo = located_photo()
    visitor = visit(start().url)
    visitor.drop(photo)
    visitor.sees(photo, *command(photo, "--png"))
    monkeypatch.setattr(files, "run", run_and_linger)
    monkeypatch.setattr(routes, "while_connected", telling_when_finished)
    try:
        visitor.click("Download")
        until(written.is_set)
        visitor.click("Cancel")
        visitor.page.get_by_label("Remove location").check()
        held = held_download(visitor, "result")
    finally:
        let_go.set()
    until(finished.is_set)
    assert not has_location(arriving(visitor, held.release)[1])


def test_a_photo_that_is_closed_meanwhile_is_left_out(start, visit):
    closed, kept = hazy_photo("a.png", 1), hazy_photo("b.png", 2)
    visitor = visit(start().url)
    visitor.drop(closed, kept)
    held = held_download(visitor, "result")
    visitor.click("Close this photo")
    assert arriving(visitor, held.release) == as_download(*command(kept))


def test_a_download_arrives_though_a_photo_is_dropped_meanwhile(start, visit):
    first, second = hazy_photo("a.png", 1), hazy_photo("b.png", 2)
    visitor = visit(start().url)
    visitor.drop(first)
    held = held_download(visitor, "download")
    visitor.drop(second)
    visitor.sees(second, *command(second))
    assert arriving(visitor, held.release) == as_download(*command(first))


@pytest.mark.parametrize("noticed", [False, True], ids=["back at once", "away for a while"])
def test_a_restart_during_an_upload_loses_no_photo(start, visit, noticed):
    photos = [hazy_photo(f"{number}.png", number) for number in range(7)]
    running = start()
    visitor = visit(running.url)
    held = visitor.hold("**/add?name=2.png*")
    visitor.drop(*photos)
    held.wait()
    visitor.sees(photos[0], *command(photos[0]))
    running.close()
    if noticed:
        held.release()
        expect(visitor.errors).to_contain_text("does not answer")
    start(port=urlparse(running.url).port)
    if not noticed:
        held.release()
    assert unzipped(visitor.download()[1]) == dict(map(as_download, command(*photos)))
    expect(visitor.page.get_by_role("button", name="Download")).to_have_text("Download 7 photos")
    expect(visitor.errors).to_be_hidden()


def test_the_error_goes_and_the_work_goes_on_when_the_app_is_back(start, visit):
    photo = hazy_photo("a.png")
    running = start()
    visitor = visit(running.url)
    visitor.drop(photo)
    visitor.sees(photo, *command(photo))
    running.close()
    visitor.slide(0.5)
    visitor.click("Download")
    expect(visitor.errors).to_contain_text("does not answer")
    with visitor.page.expect_download() as event:
        start(port=urlparse(running.url).port)
        expect(visitor.errors).to_be_hidden()
    assert event.value.path().read_bytes() == command(photo, "--strength", 0.5)[0].read_bytes()
    visitor.sees(photo, *command(photo, "--strength", 0.5))


def test_cancel_closes_only_the_photos_that_have_not_arrived(start, visit):
    photos = [hazy_photo(f"{number}.png", number) for number in range(3)]
    visitor = visit(start().url)
    held = visitor.hold("**/add?name=1.png*")
    visitor.drop(*photos)
    held.wait()
    visitor.click("Cancel")
    expect(visitor.errors).to_have_text("2 of 3 photos were not opened.")
    held.release()
    assert visitor.download() == as_download(*command(photos[0]))


def test_the_original_shows_while_a_slow_network_works(start, visit):
    slow = Gated()
    visitor = visit(start({"slow": slow}).url)
    visitor.drop(HEIC)  # which Chromium can't decode
    until(lambda: slow.running)
    expect(visitor.page.get_by_alt_text("Before")).to_be_visible()
    (original,) = visitor.pictures()
    assert abs(np.array(original) - read_photo(HEIC).rgb / 257).mean() < 2


def test_the_original_shows_while_a_slow_connection_uploads(start, visit):
    visitor = visit(start().url)
    held = visitor.hold("**/add?*")
    visitor.drop(hazy_photo("a.jpg"))
    held.wait()
    before = visitor.page.get_by_alt_text("Before")
    expect(before).to_be_visible()
    expect(before).to_have_js_property("naturalWidth", 128)
