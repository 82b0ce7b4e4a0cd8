import itertools
import shutil
import ssl
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capsight import CapsightError, Url, read_result
from capsight.errors import DamagedVideoWarning
from capsight.media.sources import read_frames
from capsight.media.url import parse_location
from tests.fixtures import MEDIA
from tests.media.builders import make_gray_frames, write_video
from tests.media.servers import FileHandler, MjpegHandler, RtspHandler, run_server

PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.2,\n{}\n#EXT-X-ENDLIST\n"


def describe_frames(source, **options):
    return [(f.index, f.time, f.image.tobytes()) for f in read_frames(source, **options)]


def write_noise_video(path):
    images = np.random.default_rng(0).integers(256, size=(25, 48, 64, 3), dtype=np.uint8)
    return write_video(path, list(images))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("faults", [(), ("close",), ("stall",)])
def test_http_file_equals_local_file(tmp_path, name, faults):
    path = write_noise_video(tmp_path / name)
    files = {f"/{name}": path.read_bytes()}
    with run_server(FileHandler, files=files, faults=iter(faults)) as server:
        url = Url(f"http://{server.address}/{name}", timeout=1)
        assert describe_frames(url) == describe_frames(path)
        assert describe_frames(url, start=0.5) == describe_frames(path)[13:]


def test_http_image_is_upright():
    path = MEDIA / "exif6.jpg"
    with run_server(FileHandler, files={"/a.jpg": path.read_bytes()}) as server:
        (frame,) = read_frames(f"http://{server.address}/a.jpg")
    actual, expected = (each.image.convert("L") for each in (frame, next(read_frames(path))))
    assert np.abs(np.asarray(actual, float) - np.asarray(expected)).mean() < 2


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_incomplete_download_is_an_error(tmp_path, name):
    files = {f"/{name}": write_noise_video(tmp_path / name).read_bytes()}
    faults = itertools.repeat("close")
    with (
        run_server(FileHandler, files=files, faults=faults, ignores_ranges=True) as server,
        pytest.raises(CapsightError, match=r"connection was lost|data ended"),
    ):
        describe_frames(f"http://{server.address}/{name}")


def test_hls_playlist_cannot_read_a_local_file(tmp_path):
    path = write_video(tmp_path / "a.ts", make_gray_frames(5))
    files = {
        "/a.ts": path.read_bytes(),
        "/remote.m3u8": PLAYLIST.format("a.ts").encode(),
        "/local.m3u8": PLAYLIST.format(path.as_uri()).encode(),
    }
    with run_server(FileHandler, files=files) as server:
        assert describe_frames(f"http://{server.address}/remote.m3u8") == describe_frames(path)
        with pytest.raises(CapsightError, match="cannot open"):
            describe_frames(f"http://{server.address}/local.m3u8")


@pytest.mark.parametrize("name", ["a.m3u8", "a.mp4", "a.ffconcat", "a.mpd"])
@pytest.mark.parametrize(
    "content",
    [
        PLAYLIST,
        "ffconcat version 1.0\nfile '{}'\n",
        '<MPD profiles="urn:mpeg:dash:profile:isoff-live:2011"><BaseURL>{}</BaseURL></MPD>',
    ],
)
def test_local_playlist_causes_no_request(tmp_path, name, content):
    with run_server(FileHandler, files={}) as server:
        (tmp_path / name).write_text(content.format(f"http://{server.host}/a.ts"))
        with pytest.raises(CapsightError, match="not an image or a video"):
            describe_frames(tmp_path / name)
    assert server.requests == []


@pytest.fixture
def tls_context(tmp_path):
    """For a server with the self-signed certificate `tmp_path / "certificate.pem"`."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    names = "-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"
    command = "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def test_tls_rejects_an_untrusted_certificate(tls_context):
    with run_server(FileHandler, tls_context, files={}) as server:
        for scheme in "https", "rtsps":
            with pytest.raises(CapsightError, match="cannot open"):
                describe_frames(Url(f"{scheme}://{server.address}/a.mp4", timeout=2))
    assert server.requests == []


def test_https_accepts_a_trusted_certificate(tmp_path, monkeypatch, tls_context):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    path = write_video(tmp_path / "a.ts", make_gray_frames(5))
    files = {"/a.ts": path.read_bytes()}
    with run_server(FileHandler, tls_context, files=files) as server:
        assert describe_frames(f"https://{server.address}/a.ts") == describe_frames(path)


@pytest.mark.skipif(sys.platform != "linux", reason="only PyAV's Linux build has this path")
def test_hls_error_names_the_missing_trust_store(tmp_path, monkeypatch, tls_context):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    monkeypatch.setattr("capsight.media.network._SEGMENT_TRUST_STORE", tmp_path / "missing.pem")
    path = write_video(tmp_path / "a.ts", make_gray_frames(5))
    files = {"/a.ts": path.read_bytes(), "/a.m3u8": PLAYLIST.format("a.ts").encode()}
    with (
        run_server(FileHandler, tls_context, files=files) as server,
        pytest.raises(CapsightError, match=r"missing\.pem.*link to .*certificate\.pem"),
    ):
        describe_frames(f"https://{server.address}/a.m3u8")


def test_rtsps_accepts_a_trusted_certificate(tmp_path, monkeypatch, tls_context):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    with run_server(RtspHandler, tls_context, sessions=iter([(8, "stall")])) as server:
        frames = read_frames(Url(f"rtsps://{server.address}/live", timeout=1))
        assert next(frames).size == (64, 48)
        frames.close()


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_silent_server_times_out(scheme):
    class SilentHandler(FileHandler):
        def handle(self):
            self.server.stop_event.wait()

    with run_server(SilentHandler) as server, pytest.raises(CapsightError, match="cannot open"):
        describe_frames(Url(f"{scheme}://{server.address}/a", timeout=0.2))


@pytest.mark.parametrize("ending", ["close", "stall"])
def test_rtsp_stream_reconnects(ending):
    sessions = iter([(12, ending), (12, "close")])
    with run_server(RtspHandler, sessions=sessions) as server, pytest.warns(DamagedVideoWarning):
        frames = list(read_frames(Url(f"rtsp://{server.address}/live", timeout=0.5)))
    levels = [round((frame.image.getpixel((0, 0))[0] - 20) / 8) for frame in frames]
    assert levels == [*range(12)] * 2
    assert [frame.index for frame in frames] == list(range(24))
    intervals = np.diff([frame.time for frame in frames])
    assert np.delete(intervals, 11) == pytest.approx(0.04)
    assert intervals[11] >= 0.039


def test_mjpeg_camera_reconnects_and_has_arrival_times():
    with (
        run_server(MjpegHandler, sessions=iter([10, 10])) as server,
        pytest.warns(DamagedVideoWarning) as warnings,
    ):
        frames = list(read_frames(Url(f"http://{server.address}/video", timeout=0.5)))
    assert [frame.index for frame in frames] == list(range(20))
    assert all(frame.is_live for frame in frames)
    assert np.diff([frame.time for frame in frames]).min() > 0
    assert "cannot reconnect" in str(warnings[-1].message)


def test_password_reaches_no_output(capsight, tmp_path):
    files = {"/a.mp4": (MEDIA / "short_5.mp4").read_bytes(), "/text.mp4": b"text"}
    with (
        run_server(FileHandler, files=files) as http,
        run_server(RtspHandler, sessions=iter([(8, "close")])) as rtsp,
    ):
        urls = [
            f"http://{http.address}/a.mp4?token=hunter2&p=hunter2",
            f"rtsp://{rtsp.address}/live",
            f"http://{http.address}/missing.mp4",
            f"http://{http.address}/text.mp4",
            f"http://admin:wrong-hunter2@{http.host}/a.mp4",
            f"ftp://{http.address}/a.mp4",
        ]
        options = "--format", "csv,coco,parquet", "--summary", tmp_path / "summary", "--jsonl"
        status, out, lines = capsight(
            "pose", *urls, "--boxes", "whole", "--out", tmp_path, "--timeout", 0.5, *options
        )
        with pytest.raises(CapsightError, match="404") as error:
            describe_frames(urls[2])
    assert status == 1
    assert "2 processed, 0 skipped, 4 failed" in lines[-1]
    assert read_result(tmp_path / "live.json").source.path == f"rtsp://{rtsp.host}/live"
    assert len(read_result(tmp_path / "a.mp4.json").frames) == 5
    assert error.value.__context__ is None
    lines += traceback.format_exception(error.value)
    for arguments in ("convert", urls[1], "--format", "csv"), ("pose", "a", "--stride", urls[1]):
        lines += capsight(*arguments)[2]
    assert "hunter2" not in out + "".join(lines) + str(list(tmp_path.rglob("*")))
    assert not any(b"hunter2" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


def test_captures_of_one_stream_are_all_kept(capsight, tmp_path):
    options = "--model", "motion", "--seconds", 0.3, "--stride", 2, "--out", tmp_path
    with run_server(RtspHandler, sessions=itertools.repeat((20, "close"))) as server:
        for _ in range(2):
            assert capsight("action", f"rtsp://{server.address}/live", *options)[0] == 0
    for stem in "live", "live.2":
        assert len(list(read_frames(tmp_path / f"{stem}.recording.mp4"))) == 8
        assert len(list(read_frames(tmp_path / f"{stem}.overlay.mp4"))) == 4


@given(st.text(), st.text(), st.sampled_from(["rtsp", "HTTP"]))
def test_any_password_is_hidden(prefix, suffix, scheme):
    url = parse_location(f"{scheme}://admin:{prefix}hunter2{suffix}@camera.invalid/live")
    assert (str(url), url.name) == (f"{scheme}://camera.invalid/live", "live")
    assert "hunter2" not in repr(url)
    assert url.compute_id() == Url(str(url)).compute_id()


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/a?channel=1&pwd=12&x=hunter2&hunter2", "/a?channel=1&pwd=***&x=***&***"),
        ("/user=admin_password=hunter2_channel=1", "/user=admin_password=***"),
    ],
)
def test_secret_parameters_are_hidden(path, expected):
    assert str(Url(f"rtsp://camera.invalid{path}")) == f"rtsp://camera.invalid{expected}"


def test_url_in_a_path_object_is_recognized():
    address = "rtsp://admin:hunter2@camera.invalid/live"
    assert parse_location(Path(address)) == Url(address)
