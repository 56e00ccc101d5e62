"""The console in a real Chromium, against real services."""

import json
import re
import shlex
import shutil
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from urllib.parse import urlencode

import numpy as np
import pytest

import refh
import training
from benchmarks.processes import command, environment, program, scaled, service, wait_until
from refh.simulate import balls
from refh_client import Client
from tests.builders import CHANNELS, pointing, quick_fit
from tests.processes import run

pytestmark = pytest.mark.slow

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=30_000)

KEY = "a-key-of-enough-length"
NAME = "<img src=x> ü#?&"
OTHER_MODEL = "<b>it's [a](b)"
WINDOW_S = 10
PANELS = ("counts", "rates", "decoded", "cursor", "hidden", "surprise")
LAPTOP = {"width": 1366, "height": 768}
PHONE = {"width": 360, "height": 740}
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
    """Yield a page, and then check that it logged no error and asked loopback alone."""
    credentials = {"username": "anyone", "password": KEY}
    context = browser.new_context(http_credentials=credentials, viewport=LAPTOP)
    opened = context.new_page()
    addresses = []
    opened.errors = []
    opened.on("console", lambda line: line.type == "error" and opened.errors.append(line.text))
    opened.on("pageerror", lambda error: opened.errors.append(str(error)))
    opened.on("request", lambda request: addresses.append(request.url))
    yield opened
    context.close()
    assert opened.errors == []
    assert all(re.match(r"(blob:)?http://127\.0\.0\.1:", address) for address in addresses)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, trained, recording):
    """Yield a service that has a key, two models of the same channels, and one of others."""
    folder = tmp_path_factory.mktemp("lab")
    trained("refh").save(folder / "first.safetensors")
    trained("kalman").save(folder / f"{OTHER_MODEL}.safetensors")
    narrow = replace(recording, counts=recording.counts[:, :5], channel_ids=tuple("abcde"))
    quick_fit(narrow, "wiener").save(folder / "narrow.safetensors")
    with service(folder, folder, REFH_API_KEY=KEY) as daemon:
        yield daemon.url


@pytest.fixture
def client(lab):
    """Yield a client of that service, and then delete the streams and recordings that it has."""
    with Client(lab, api_key=KEY) as opened:
        yield opened
        for stream in opened.streams()["streams"]:
            opened.delete(stream["stream"])
        for kept in opened.recordings()["recordings"]:
            opened.delete_recording(kept["id"])


def watch(page, url, stream):
    """Open the console on a stream."""
    page.goto(f"{url}/#{urlencode({'stream': stream})}")
    expect(page.locator("#stream-name")).to_have_text(stream)


def allow_errors(page, text):
    """Forget the errors that have this text. The browser itself logs each request that fails."""
    page.errors[:] = [error for error in page.errors if text not in error]


def labels_of(recording, frames, scale=1):
    """Return the behaviour of a slice of frames, as `observe_many` takes it."""
    rows = (scale * recording.behavior[frames]).tolist()
    return [dict(zip(recording.behavior_names, row, strict=True)) for row in rows]


def downloaded(page, button, folder):
    """Click a button, and return the path of the file that the browser got."""
    with page.expect_download() as waiting:
        button.click()
    path = folder / waiting.value.suggested_filename
    waiting.value.save_as(path)
    return path


def drawn_spans(page):
    """Return the start and end, in seconds, of each stretch of the counts' plot that has frames."""
    is_painted = page.locator("#counts .uplot").evaluate(
        """plot => {
            const area = plot.querySelector(".u-over");
            const middle = area.offsetTop + area.offsetHeight / 2;
            const context = plot.querySelector("canvas").getContext("2d");
            const row = context.getImageData(area.offsetLeft, middle, area.offsetWidth, 1).data;
            return Array.from({ length: area.offsetWidth }, (_, x) => row[4 * x + 3] > 0);
        }"""
    )
    edges = np.flatnonzero(np.diff([False, *is_painted, False]))
    return (WINDOW_S * (edges / len(is_painted) - 1)).reshape(-1, 2)


def assert_drawn(page, spans):
    """Wait until the counts' plot has frames at just these times."""

    def matches():
        drawn = drawn_spans(page)
        return len(drawn) == len(spans) and np.allclose(drawn, spans, atol=0.06)

    wait_until(matches, 30)


@contextmanager
def playing(url, stream, frames, **options):
    """Send the frames to a stream over and over, from another thread."""
    stop = threading.Event()

    def play():
        with Client(url, api_key=KEY) as client:
            for t in range(10**6):
                client.observe(stream, frames[t % len(frames)], **options)
                if stop.wait(0.04):
                    return

    thread = threading.Thread(target=play)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def picture(page, panel):
    """Return what a panel's canvas shows, as a data URL."""
    return page.locator(f"#{panel} canvas").first.evaluate("canvas => canvas.toDataURL()")


def assert_moving(page, panels):
    """Wait until each of the panels has shown three different pictures."""

    def has_moved(panel, seen):
        seen.add(picture(page, panel))
        return len(seen) >= 3

    for panel in panels:
        wait_until(partial(has_moved, panel, set()))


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
            allow_errors(page, "net::ERR_")

        with Client(daemon.url, api_key=KEY) as client:
            seq = client.stream(NAME)["next_seq"]
            frames = recording.counts[:900].copy()
            frames[:, 4] = 0
            client.observe_many(NAME, frames, seq=seq + 7)
            expect(page.locator("#missed")).to_have_text("7")
            expect(page.locator("[data-group=silent] button")).to_have_text(["ch4"])
            page.set_viewport_size(PHONE)
            wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") <= 360)
            client.delete(NAME)
        expect(page.locator("#empty")).to_contain_text("There is no such stream now")
        expect(page.locator("#activity")).to_have_text("Ended")
        expect(page.locator("[data-group=silent] button")).to_be_visible()
        expect(page.locator("#record")).to_be_disabled()
        page.goto("about:blank")


def test_recording_downloading_and_deleting(page, lab, client, recording, tmp_path):
    client.observe_many(NAME, recording.counts[:10], model="first")
    watch(page, lab, NAME)
    page.locator("#record").dblclick()
    expect(page.locator("#recording-state")).to_contain_text("0 frames")
    client.observe_many(NAME, recording.counts[10:70], behavior=labels_of(recording, slice(10, 70)))
    expect(page.locator("#recording-state")).to_contain_text("60 frames")

    page.get_by_role("link", name="Recordings").click()
    row = page.locator("#recording-list li")
    expect(row).to_contain_text(f"{NAME} Recording")
    row.get_by_text("Delete").click()
    page.locator("#confirm-yes").click()
    expect(page.locator("#recordings-message.bad")).to_contain_text("record")
    allow_errors(page, "409")

    page.go_back()
    page.get_by_role("button", name="Stop recording").click()
    expect(page.locator("#recording-state")).to_be_hidden()
    client.delete(NAME)
    page.get_by_role("link", name="Recordings").click()
    expect(row.locator(".chip")).to_have_count(0)
    expect(row).to_contain_text("60 frames")
    with np.load(downloaded(page, row.get_by_text("Download .npz"), tmp_path)) as file:
        np.testing.assert_array_equal(file["counts"], recording.counts[10:70])

    row.get_by_text("Delete").click()
    page.get_by_role("button", name="Cancel").click()
    assert len(client.recordings()["recordings"]) == 1
    row.get_by_text("Delete").click()
    page.locator("#confirm-yes").click()
    expect(page.locator("#recordings-note")).to_contain_text("There are none")
    assert client.recordings()["recordings"] == []
    assert page.locator("img").count() == 0


def test_downloading_nwb_among_many_recordings(page, lab, client, recording, tmp_path):
    pynwb = pytest.importorskip("pynwb")
    for number in range(52):
        client.open(f"s{number}", model="first", record=True)
    client.observe_many("s51", recording.counts[:40])
    page.goto(f"{lab}/#recordings")
    rows = page.locator("#recording-list li")
    expect(rows).to_have_count(50)
    expect(rows.first).to_contain_text("s51")
    path = downloaded(page, rows.first.get_by_text("Download NWB"), tmp_path)
    assert path.suffix == ".nwb"
    assert pynwb.validate(path=path) == []
    page.get_by_text("Show older recordings").click()
    expect(rows).to_have_count(52)


def test_a_full_quota_is_an_alert_and_a_refusal(page, files, recording, tmp_path):
    arguments = (files / "refh.safetensors", "--recording-quota-mb", 0.01)
    with service(tmp_path, *arguments) as daemon, Client(daemon.url) as client:
        client.open("s", record=True)
        watch(page, daemon.url, "s")
        for start in (0, 500, 1000):
            client.observe_many("s", recording.counts[start : start + 500])
        expect(page.locator("#alerts .bad")).to_contain_text("recording_full")
        expect(page.locator("#alerts")).to_be_in_viewport()
        page.get_by_role("button", name="Record", exact=True).click()
        expect(page.locator("#message.bad")).to_contain_text("--recording-quota-mb")
        expect(page.locator("#record")).to_have_text("Record")
        allow_errors(page, "409")
        page.goto("about:blank")


def test_learning_pausing_saving_and_undoing(page, lab, client, recording, model, tmp_path):
    client.open(NAME, model="first")
    watch(page, lab, NAME)
    expect(page.locator("#learned")).to_have_text("no labels")
    expect(page.locator("#undo")).to_be_disabled()
    page.get_by_role("button", name="Learn", exact=True).click()
    expect(page.locator("#learn")).to_have_text("Pause learning")

    labels = labels_of(recording, slice(None), scale=1.5)
    step = client.observe_many(NAME, recording.counts, behavior=labels)
    scores = client.stream(NAME)["scores"]
    assert scores["with_learning"] > scores["without_learning"]
    expect(page.locator("#with-learning")).to_have_text(f"{scores['with_learning']:.3f}")
    expect(page.locator("#without-learning")).to_have_text(f"{scores['without_learning']:.3f}")
    title = f"vel_x: {step.decoded[-1][0]:.3g} (label {labels[-1]['vel_x']:.3g})"
    expect(page.locator("#decoded .lanes li").first).to_have_text(title)

    page.get_by_role("button", name="Pause learning").click()
    expect(page.locator("#learn")).to_have_text("Learn")
    assert client.stream(NAME)["options"]["learn"] is False
    saved = refh.load(downloaded(page, page.locator("#checkpoint"), tmp_path))
    assert saved.info.training["learning"]["from_model_hash"] == model.hash

    page.locator("#undo").click()
    expect(page.locator("#confirm")).to_contain_text(NAME)
    page.keyboard.press("Escape")
    expect(page.locator("#confirm")).to_be_hidden()
    assert client.stream(NAME)["scores"]["learned_frames"] > 0
    page.locator("#undo").click()
    page.locator("#confirm-yes").click()
    expect(page.locator("#learned")).to_have_text("no labels")
    assert client.stream(NAME)["scores"] is None


def test_labels_are_drawn(page, lab, client, recording):
    labels = labels_of(recording, slice(100))
    lone_labels = [label if t % 10 == 5 else None for t, label in enumerate(labels)]
    pictures = set()
    for number, behavior in enumerate([None, labels, lone_labels]):
        client.observe_many(f"s{number}", recording.counts[:100], model="first", behavior=behavior)
        watch(page, lab, f"s{number}")
        assert_drawn(page, [(-5, 0)])
        pictures.add(picture(page, "decoded"))
    assert len(pictures) == 3


def band_heights(page):
    """Return how many pixels of each column of the decoded plot have the band's faint colour."""
    return page.locator("#decoded .uplot").evaluate(
        """plot => {
            const area = plot.querySelector(".u-over");
            const { offsetLeft, offsetTop, offsetWidth, offsetHeight } = area;
            const context = plot.querySelector("canvas").getContext("2d");
            const { data } = context.getImageData(offsetLeft, offsetTop, offsetWidth, offsetHeight);
            const heights = Array(offsetWidth).fill(0);
            for (let pixel = 0; pixel < data.length / 4; pixel++) {
                heights[pixel % offsetWidth] += data[4 * pixel + 3] === 0x33;
            }
            return heights;
        }"""
    )


def test_the_band_widens_where_channels_are_missing(page, lab, client, recording):
    frames = np.ma.masked_array(recording.counts[:200])
    frames[100:, 2:] = np.ma.masked
    client.observe_many("s", frames, model="first")
    watch(page, lab, "s")
    assert_drawn(page, [(-10, 0)])
    _, whole, _, mostly_lost = map(np.median, np.array_split(band_heights(page), 4))
    assert mostly_lost > 1.5 * whole > 0


def test_the_controls_show_and_keep_what_another_operator_set(page, lab, client, recording):
    client.observe_many(NAME, recording.counts[:40], model="first")
    watch(page, lab, NAME)
    page.locator("#track").select_option(label="Hold")
    expect(page.locator("#message")).to_contain_text("hold")
    assert client.stream(NAME)["options"]["track"] == "hold"

    client.configure(NAME, exclude=["ch2"], track=False, learn=True, record=True)
    expect(page.locator("#track option:checked")).to_have_text("Off")
    expect(page.locator("#learn")).to_have_text("Pause learning")
    expect(page.locator("#record")).to_have_text("Stop recording")
    expect(page.locator("#channels .excluded")).to_have_attribute("title", "ch2")

    page.locator("#channels [title=ch9]").click()
    page.locator("#exclude").click()
    expect(page.locator("#exclude")).to_have_text("Include")
    assert client.stream(NAME)["options"]["exclude"] == ["ch2", "ch9"]
    page.locator("[data-group=excluded]").get_by_text("ch2").click()
    expect(page.locator("#channels .excluded")).to_have_count(1)
    page.locator("#exclude").click()
    expect(page.locator("#channels .excluded")).to_have_count(0)
    assert client.stream(NAME)["options"]["exclude"] == []


def test_changing_the_model_under_a_sender(page, lab, client, recording):
    with playing(lab, NAME, recording.counts, model="first"):
        watch(page, lab, NAME)
        page.locator("#model").select_option("narrow")
        page.locator("#confirm-yes").click()
        expect(page.locator("#message.bad")).to_contain_text("only one of the stream and that")
        expect(page.locator("#model option:checked")).to_have_text("first")
        allow_errors(page, "409")

        page.locator("#model").select_option(OTHER_MODEL)
        page.locator("#confirm-yes").click()
        expect(page.locator("#plots-note")).to_contain_text(f"the stream moved to {OTHER_MODEL}")
        expect(page.locator("#model option:checked")).to_have_text(OTHER_MODEL)
        assert_moving(page, PANELS[:3])
    assert client.stream(NAME)["model"] == OTHER_MODEL
    assert page.locator("b").count() == 0


def test_a_new_start_clears_the_plots_and_the_numbers(page, lab, client, recording):
    client.observe_many("s", [None, *recording.counts[:99]], model="first")
    client.open("unused", model="first")
    watch(page, lab, "s")
    assert_drawn(page, [(-5, 0)])
    expect(page.locator("#missed")).to_have_text("1")

    client.reset("s")
    expect(page.locator("#plots-note")).to_contain_text("the stream was reset or opened anew")
    expect(page.locator("#plots")).to_be_hidden()
    expect(page.locator("#missed")).to_have_text("0")
    client.observe_many("s", recording.counts[:40])
    expect(page.locator("#plots")).to_be_visible()
    assert_drawn(page, [(-2, 0)])

    client.delete("s")
    expect(page.locator("#activity")).to_have_text("Ended")
    client.open("s", model="first")
    client.observe_many("s", recording.counts[:60])
    expect(page.locator("#frames")).to_have_text("60")
    assert_drawn(page, [(-3, 0)])

    watch(page, lab, "unused")
    expect(page.locator("#plots-note")).to_have_text("There are no frames to draw yet.")
    expect(page.locator("#plots")).to_be_hidden()


def test_frames_are_drawn_at_their_times_after_a_reload_too(page, lab, client, recording):
    counts = recording.counts
    client.observe_many("timed", counts[:40], model="first", time_s=100 + 0.05 * np.arange(40))
    watch(page, lab, "timed")
    assert_drawn(page, [(-2, 0)])
    client.observe_many("timed", counts[40:60], time_s=105 + 0.05 * np.arange(20))
    assert_drawn(page, [(-6, -4), (-1, 0)])
    client.observe_many("timed", counts[60:80], time_s=0.05 * np.arange(20))  # The clock restarts.
    expect(page.locator("#frames")).to_have_text("80")
    before = drawn_spans(page)
    assert np.diff(before).sum() == pytest.approx(4, abs=0.15)
    page.reload()
    expect(page.locator("#plots")).to_be_visible()
    assert_drawn(page, before)

    client.observe_many("untimed", counts[:20], model="first")
    page.wait_for_timeout(2000)
    client.observe_many("untimed", counts[20:30])
    watch(page, lab, "untimed")
    wait_until(lambda: len(drawn_spans(page)) == 2)
    earlier, later = drawn_spans(page)
    np.testing.assert_allclose([np.diff(earlier)[0], *later], [1, -0.5, 0], atol=0.06)
    assert earlier[1] < -1.9


def test_the_health_panel(page, lab, client, recording):
    faulty = recording.counts.copy()
    faulty[:, 4] = 0
    faulty[:, 7] = np.arange(len(faulty)) % 20 == 0
    client.open("s", model="first")
    watch(page, lab, "s")
    for frames in ([], [None] * 300, recording.counts[:20]):
        if len(frames):
            client.observe_many("s", frames)
        expect(page.locator("#frames")).to_have_text(str(client.stream("s")["next_seq"]))
        expect(page.locator("#health")).to_have_text("Not judged yet")
        expect(page.locator("#health.good, #channels span:not(.unjudged)")).to_have_count(0)

    for start in range(0, 400, 100):  # Health goes on across trials of 5 s.
        client.observe_many("s", recording.counts[start : start + 100], new_trial=True)
    expect(page.locator("#health.good")).to_have_text("As in training")
    expect(page.locator("#alerts")).to_have_text("No alerts")

    client.observe_many("s", faulty)
    expect(page.locator("#health")).to_contain_text("1 silent, 1 weak")
    expect(page.locator("#channels .weak")).to_have_attribute("title", "ch7")
    expect(page.locator("#alerts")).to_contain_text("bad_channels")
    expect(page.locator("#streams .bad")).to_contain_text("1 silent, 1 weak")
    advice = " ".join(client.stream("s")["health"]["advice"])
    expect(page.locator("#advice")).to_have_text(advice)
    expect(page.locator("#advice")).to_be_in_viewport(ratio=1)

    page.locator("[data-group=silent]").get_by_text("ch4").click()
    expect(page.locator("[data-group=excluded] button")).to_have_text(["ch4"])
    assert client.stream("s")["options"]["exclude"] == ["ch4"]

    client.observe_many("s", [None] * 60)
    expect(page.locator("#health")).to_contain_text("Not judged yet")
    expect(page.locator("#alerts .bad").first).to_contain_text("no_input")
    client.observe_many("s", recording.counts[:5])
    expect(page.locator("#alerts")).to_contain_text(re.compile("Earlier in the plots:.* no_input"))


def test_every_output_and_every_faulty_channel_is_shown(page, recording, tmp_path):
    ids = [f"<i>{index}" for index in range(3 * CHANNELS)]
    names = [f"out{index}" for index in range(12)]
    wide = refh.Recording(
        np.tile(recording.counts, 3),
        recording.bin_s,
        behavior=np.tile(recording.behavior, 6),
        behavior_names=names,
        channel_ids=ids,
    )
    quick_fit(wide, "wiener").save(tmp_path / "wide.safetensors")
    counts = wide.counts.copy()
    counts[:, :25] = 0
    replace(wide, counts=counts).save(tmp_path / "faulty.npz")
    with service(tmp_path, tmp_path / "wide.safetensors") as daemon:
        options = ("--url", daemon.url, "--chunk", 100, "--stream", "s")
        replayed = run("refh_client.replay", tmp_path / "faulty.npz", *options)
        assert f"Silent channels at the end: {', '.join(ids[:25])}\n" in replayed.stdout

        watch(page, daemon.url, "s")
        expect(page.locator("[data-group=silent] button")).to_have_text(ids[:25])
        expect(page.locator("#decoded .lanes li")).to_contain_text([f"{name}:" for name in names])
        assert page.locator("i").count() == 0
        page.goto("about:blank")


def test_it_opens_on_the_live_stream_and_stays_there(page, lab, client, recording):
    for number in range(60):
        client.observe(f"idle{number}", recording.counts[0], model="first")
    with playing(lab, "rig", recording.counts, model="first"):
        wait_until(lambda: len(client.streams()["streams"]) == 61)
        page.goto(lab)
        expect(page.locator("#stream-name")).to_have_text("rig")
        expect(page.locator("#streams li").first).to_contain_text(re.compile("rig.*Live"))
        expect(page.locator("#streams li").last).to_contain_text("Idle for")
        expect(page.locator("#streams-note")).to_contain_text("There are more")

    with playing(lab, "another", recording.counts, model="first"):
        expect(page.locator("#streams li").first).to_contain_text("another")
        expect(page.locator("#stream-name")).to_have_text("rig")
        client.delete("rig")
        expect(page.locator("#stream-name")).to_have_text("another")

    page.locator("#search").fill("idle1")
    expect(page.locator("#streams li")).to_have_count(11)
    page.locator("#search").fill("nothing")
    expect(page.locator("#streams-note")).to_have_text("No id starts with that.")
    expect(page.get_by_text("No streams yet")).to_be_hidden()


def test_the_empty_pages_commands_work(page, lab, client, files):
    page.goto(lab)
    expect(page.locator("#empty pre")).to_have_count(3)
    for line in page.locator("#empty pre").all_text_contents()[:2]:
        filled = line.replace("YOUR_KEY", KEY).replace("YOUR_RECORDING", str(files / "data.npz"))
        filled = filled.replace("refh-replay", shlex.join(command("refh_client.replay")))
        shell = ["sh", "-c", f"{filled} --seconds 0.2 --json"]
        result = json.loads(subprocess.check_output(shell, env=environment()))
        assert result["model"] == shlex.split(line)[-1].removeprefix("--model=")


def test_addresses_of_what_is_not_there(page, files, recording, tmp_path):
    for name in ("kept", "removed"):
        shutil.copy(files / "refh.safetensors", tmp_path / f"{name}.safetensors")
    with service(tmp_path, tmp_path) as daemon:
        page.goto(f"{daemon.url}/#model=removed")
        expect(page.locator("#empty-text")).to_contain_text("It decodes vel_x, vel_y")
        (tmp_path / "removed.safetensors").unlink()
        expect(page.locator("#empty-text")).to_contain_text("No model of this name")
        expect(page.locator("#empty-title")).to_have_text("removed")
        expect(page.locator("#samples")).to_be_hidden()

        page.goto(f"{daemon.url}/#stream=a/b")
        expect(page.locator("#empty-text")).to_contain_text("without a slash")
        for _ in range(25):
            assert page.locator("#connection").text_content() == "Connected"
            assert page.locator("#empty").is_visible()
            page.wait_for_timeout(100)

        with Client(daemon.url) as client:
            for stream in ("one", "two"):
                client.observe(stream, recording.counts[0])
        watch(page, daemon.url, "one")
        expect(page.locator("#streams li")).to_have_count(2)
        daemon.kill()
        expect(page.locator("#record")).to_be_disabled()
        page.locator("#streams a[href='#stream=two']").click()
        expect(page.locator("#stream")).to_be_hidden()
        expect(page.locator("#empty-title")).to_have_text("two")
        daemon.start()
        expect(page.locator("#stream-name")).to_have_text("two")
        page.goto("about:blank")
    allow_errors(page, "422")
    allow_errors(page, "net::ERR_")


def test_the_theme_follows_the_system_and_a_phone_fits_long_names(page, lab, client, recording):
    stream = "w" * 128
    client.open(stream, model=OTHER_MODEL, record=True)
    client.observe_many(stream, recording.counts[:200])
    watch(page, lab, stream)
    assert_drawn(page, [(-10, 0)])
    expect(page.locator("html")).to_have_css("background-color", "rgb(244, 246, 249)")
    light = picture(page, "counts")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", "rgb(16, 20, 26)")
    wait_until(lambda: picture(page, "counts") != light)

    page.set_viewport_size(PHONE)
    wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"])
    page.get_by_role("link", name="Recordings").click()
    expect(page.locator("#recording-list li")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def try_example(page, method, path):
    """Execute a route's example on the page at `/docs`, and return the response."""
    operation = page.locator(f".opblock-{method}", has=page.locator(f"[data-path='{path}']"))
    operation.locator(".opblock-summary-control").click()
    with page.expect_response(lambda response: path.split("/")[-1] in response.url) as sent:
        operation.get_by_role("button", name="Execute").click()
    assert sent.value.ok, sent.value.text()
    return sent.value


def test_the_examples_of_the_api_page_follow_the_models(page, trained, recording, tmp_path):
    narrow = replace(recording, counts=recording.counts[:, :5], channel_ids=tuple("abcde"))
    trained("refh").save(tmp_path / "0.safetensors")
    with service(tmp_path, tmp_path) as daemon, Client(daemon.url) as client:
        page.goto(f"{daemon.url}/docs")
        expect(page.locator(".info")).to_contain_text("The examples are for the model 0.")
        assert try_example(page, "post", "/streams/{id}/observe").json()["model"] == "0"
        assert len(json.dumps(try_example(page, "get", "/generate").json(), indent=0).split()) < 100

        trained("kalman").save(tmp_path / f"{OTHER_MODEL}.safetensors")
        quick_fit(narrow, "wiener").save(tmp_path / "0.safetensors")
        wait_until(lambda: [each["kind"] for each in client.models()] == ["wiener", "kalman"])
        page.reload()
        link = page.get_by_role("link", name=OTHER_MODEL)
        address = link.evaluate("link => link.href")
        assert len(try_example(page, "post", "/streams/{id}/observe").json()["prediction"]) == 5

        page.goto(address)
        expect(page.locator(".info")).to_contain_text(f"are for the model {OTHER_MODEL}.")
        assert try_example(page, "post", "/streams/{id}/observe").json()["model"] == OTHER_MODEL
        page.goto("about:blank")


def test_images_categories_and_kinds_that_lack_a_part(page, recording, tmp_path):
    images = balls.simulate(3, 100, np.random.default_rng(0))
    models = tmp_path / "models"
    models.mkdir()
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
            page.locator("#streams a[href='#stream=b']").click()
            expect(page.locator("#hidden")).to_contain_text("has none")
            expect(page.locator("#decoded .lanes")).to_contain_text("side: <script>")
            expect(page.locator("#draw")).to_be_disabled()
        page.locator("#models a").first.click()
        expect(page.locator("#empty-title")).to_have_text("<b>w")
        page.goto("about:blank")


def test_features_in_any_units_are_shaded(page, mixed, mixed_model, tmp_path):
    mixed_model.save(tmp_path / "both.safetensors")
    with service(tmp_path, tmp_path / "both.safetensors") as daemon, Client(daemon.url) as client:
        client.observe_many("a", mixed.frames()[:200])
        watch(page, daemon.url, "a")
        expect(page.locator("#counts-title")).to_have_text("Counts, and features from channel 4 on")
        # Each feature but the constant one has many shades along the middle of its row.
        shades = page.locator("#counts .uplot").evaluate(
            """plot => Array.from({ length: 13 }, (_, row) => {
                const area = plot.querySelector(".u-over");
                const y = area.offsetTop + ((row + 0.5) * area.offsetHeight) / 13;
                const context = plot.querySelector("canvas").getContext("2d");
                const { data } = context.getImageData(area.offsetLeft, y, area.offsetWidth, 1);
                return new Set(new Uint32Array(data.buffer)).size;
            })"""
        )
        assert min(shades[4:-1]) > 20
        assert shades[-1] <= 2
        page.goto("about:blank")


def test_behind_replicas(page, files, recording, tmp_path, needs):
    needs("redis-server", "nginx")
    with scaled(tmp_path, files / "refh.safetensors") as (proxy, replicas, _):
        with playing(replicas[0].url, "s", recording.counts):
            for url in (proxy.url, replicas[1].url):
                page.goto(url)
                assert_moving(page, PANELS[:3])
                page.get_by_role("button", name="Record", exact=True).click()
                page.get_by_role("button", name="Stop recording").click()
                expect(page.locator("#record")).to_have_text("Record")
        page.goto("about:blank")
