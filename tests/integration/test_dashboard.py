"""The dashboard in a real Chromium, against real services."""

import socket
import threading
from contextlib import contextmanager

import httpx
import numpy as np
import pytest

import training
from benchmarks.processes import program, scaled, service, wait_until
from refh.simulate import balls
from refh_client import Client
from tests.builders import CHANNELS, pointing, quick_fit

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=30_000)

KEY, NAME = "a-key-of-enough-length", "<img src=x> ü#?&"
PANELS = ("counts", "rates", "decoded", "cursor", "hidden", "surprise")
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser(needs):
    needs("chromium")
    with sync_api.sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """It must end with no error in its console, and must have asked loopback alone."""
    context = browser.new_context(http_credentials={"username": "anyone", "password": KEY})
    opened, addresses = context.new_page(), []
    opened.errors = []
    opened.on("console", lambda line: line.type == "error" and opened.errors.append(line.text))
    opened.on("pageerror", lambda error: opened.errors.append(str(error)))
    opened.on("request", lambda request: addresses.append(request.url))
    yield opened
    context.close()
    assert opened.errors == []
    assert all(address.startswith("http://127.0.0.1:") for address in addresses)


@contextmanager
def playing(url, stream, frames, **options):
    stop = threading.Event()

    def play():
        with Client(url, api_key=KEY) as client:
            for t in range(10**6):
                client.observe(stream, frames[t % len(frames)], **options)
                if stop.wait(0.04):
                    return

    (thread := threading.Thread(target=play)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def picture(page, panel):
    return page.locator(f"#{panel} canvas").first.evaluate("canvas => canvas.toDataURL()")


def assert_moving(page, panels):
    for panel in panels:
        seen = set()
        wait_until(lambda seen=seen, panel=panel: seen.add(picture(page, panel)) or len(seen) > 2)


def test_a_stream_from_its_first_frame_to_its_end(page, files, recording, tmp_path):
    with service(tmp_path, files / "refh.safetensors", REFH_API_KEY=KEY) as daemon:
        page.goto(daemon.url)
        expect(page.locator("#empty")).to_contain_text("No streams yet")
        expect(page.locator("#models")).to_contain_text("refh, 12 channels, 50 ms")
        with playing(daemon.url, NAME, recording.counts):
            expect(page.locator("#stream-name")).to_have_text(NAME)
            assert_moving(page, PANELS)
            page.locator("#streams a").click()
            assert page.locator("img").count() == 0
            page.get_by_text("Draw a reverse-time sample").click()
            expect(page.locator("#drawn canvas")).to_have_count(2)

            daemon.kill()
            expect(page.locator("#connection")).to_have_text("Disconnected")
            daemon.start()
            expect(page.locator("#connection")).to_have_text("Connected")
            assert_moving(page, PANELS[:3])
            # The browser itself reports each request that finds nobody.
            page.errors[:] = [error for error in page.errors if "net::ERR_" not in error]

        with Client(daemon.url, api_key=KEY) as client:
            seq, frames = client.stream(NAME)["next_seq"], recording.counts[:900].copy()
            frames[:, 4] = 0
            client.observe_many(NAME, frames, seq=seq + 7)
            expect(page.locator("#missed")).to_have_text("7")
            expect(page.locator("#advice")).to_contain_text("Silent (black): ch4")
            page.set_viewport_size({"width": 360, "height": 740})
            wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360)
            client.delete(NAME)
        expect(page.locator("#empty")).to_contain_text("There is no such stream now")
        page.goto("about:blank")


def test_images_categories_and_kinds_that_lack_a_part(page, recording, tmp_path):
    images = balls.simulate(3, 100, np.random.default_rng(0))
    (models := tmp_path / "models").mkdir()
    training.fit_model(images, hidden=16, updates=25, holdout=0).save(models / "balls.safetensors")
    quick_fit(pointing(), "wiener").save(models / "<b>w.safetensors")
    with service(tmp_path, models) as daemon:
        with playing(daemon.url, "a", images.counts, model="balls"):
            page.goto(daemon.url)
            assert_moving(page, ["counts"])
            assert page.locator("#counts canvas").evaluate("c => [c.width, c.height]") == [30, 30]
            page.locator("#draw").click()
            expect(page.locator("#drawn .picture")).to_have_count(24)
        with playing(daemon.url, "b", recording.counts, model="<b>w"):
            page.locator("#streams a").nth(1).click()
            expect(page.locator("#hidden")).to_contain_text("has none")
            expect(page.locator("#legend")).to_contain_text("side: <script>")
            expect(page.locator("#draw")).to_be_disabled()
        page.locator("#models a").first.click()
        expect(page.locator("#empty-title")).to_have_text("<b>w")
        page.goto("about:blank")


def test_behind_replicas(page, files, recording, tmp_path, needs):
    needs("redis-server", "nginx")
    with scaled(tmp_path, files / "refh.safetensors") as (proxy, replicas, _):
        with playing(replicas[0].url, "s", recording.counts):
            for url in (proxy.url, replicas[1].url):
                page.goto(url)
                assert_moving(page, PANELS[:3])
        page.goto("about:blank")


def test_it_draws_what_the_sender_got_and_a_stalled_tab_holds_nothing_up(url, stream):
    request = f"GET /dashboard/frames?stream={stream} HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with Client(url) as client, socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as tab:
        client.open(stream)
        tab.sendall(request.encode() * 200)  # It never reads a reply.
        for level in range(100):
            sent = [None, *[level % 5] * (CHANNELS - 1)]
            step = client.observe(stream, sent, include=["decoded", "filtered", "surprise"])
    reply = httpx.get(f"{url}/dashboard/frames", params={"stream": stream}, trust_env=False)
    (frame,) = reply.json()["frames"]
    assert (frame["seq"], frame["counts"]) == (99, sent)
    for name in ("decoded", "filtered", "surprise"):
        np.testing.assert_array_equal(np.float32(frame[name]), getattr(step, name))
