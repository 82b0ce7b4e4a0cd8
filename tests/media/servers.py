"""HTTP and RTSP servers on the loopback interface."""

import base64
import io
import re
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler

import av
from PIL import Image

from tests.media.builders import make_gray_frames

USER_INFO = "admin:hunter2"
AUTHORIZATION = f"Basic {base64.b64encode(USER_INFO.encode()).decode()}"


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, *_):
        """A client may disconnect at any time."""


@contextmanager
def run_server(handler, tls_context=None, **attributes):
    """Yield a server whose `address` has credentials, and whose `requests` lists their paths."""
    with _Server(("127.0.0.1", 0), handler) as server:
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)
        server.host = f"127.0.0.1:{server.server_address[1]}"
        server.address, server.requests = f"{USER_INFO}@{server.host}", []
        server.stop_event = threading.Event()
        vars(server).update(attributes)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.stop_event.set()
            server.shutdown()


class FileHandler(BaseHTTPRequestHandler):
    """Serves `server.files`. Each of `server.faults` ends one response halfway, or stalls it."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.headers["Authorization"] != AUTHORIZATION:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.send_header("Content-Length", "0")
            self.end_headers()
        else:
            self.send_content()

    def send_content(self):
        if (content := self.server.files.get(self.path.partition("?")[0])) is None:
            self.send_error(404)
            return
        start = int(re.match(r"bytes=(\d+)", self.headers["Range"] or "bytes=0")[1])
        if getattr(self.server, "ignores_ranges", False):
            start = 0
            self.send_response(200)
        else:
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        fault = next(getattr(self.server, "faults", iter(())), None)
        self.wfile.write(content[start : (start + len(content)) // 2 if fault else None])
        if fault == "stall":
            self.server.stop_event.wait()


class MjpegHandler(FileHandler):
    """A camera that sends the frame count of the next of `server.sessions`, and disconnects."""

    def send_content(self):
        if (frame_count := next(self.server.sessions, None)) is None:
            self.send_error(503)
            return
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        Image.new("RGB", (64, 48), "gray").save(buffer := io.BytesIO(), "JPEG")
        for _ in range(frame_count):
            header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {buffer.tell()}"
            self.wfile.write(f"{header}\r\n\r\n".encode() + buffer.getvalue() + b"\r\n")
            time.sleep(0.01)


class RtspHandler(socketserver.StreamRequestHandler):
    """H.264 at 25 fps over TCP. Each of `server.sessions` is (frame count, "close" or "stall")."""

    def handle(self):
        while line := self.rfile.readline().decode():
            method, url, _ = line.split()
            lines = iter(lambda: self.rfile.readline().decode().strip(), "")
            headers = dict(each.split(": ", 1) for each in lines)
            self.server.requests.append(url)
            status, fields, body = "200 OK", {"CSeq": headers["CSeq"]}, ""
            if headers.get("Authorization") != AUTHORIZATION:
                status, fields["WWW-Authenticate"] = "401 Unauthorized", 'Basic realm="test"'
            elif method == "DESCRIBE":
                if (session := next(self.server.sessions, None)) is None:
                    return
                body = (
                    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=test\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
                    "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:0\r\n"
                )
            elif method == "SETUP":
                fields |= {"Session": "1", "Transport": "RTP/AVP/TCP;unicast;interleaved=0-1"}
            fields["Content-Length"] = len(body)
            text = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
            self.wfile.write(f"RTSP/1.0 {status}\r\n{text}\r\n{body}".encode())
            if method == "PLAY":
                with suppress(OSError):
                    self.send_frames(*session)
                return

    def send_frames(self, frame_count, ending):
        codec = av.CodecContext.create("libx264", "w")
        codec.width, codec.height, codec.pix_fmt = 64, 48, "yuv420p"
        codec.time_base, codec.options = Fraction(1, 25), {"tune": "zerolatency"}
        sequence_number = 0
        for index, image in enumerate(make_gray_frames(frame_count)):
            frame = av.VideoFrame.from_ndarray(image)
            frame.pts = index
            (packet,) = codec.encode(frame)
            units = re.split(b"\x00?\x00\x00\x01", bytes(packet))[1:]
            for unit in units:
                marker = 0x80 * (unit is units[-1])
                header = struct.pack(">BBHII", 0x80, marker | 96, sequence_number, 3600 * index, 1)
                self.wfile.write(struct.pack(">cBH", b"$", 0, 12 + len(unit)) + header + unit)
                sequence_number += 1
        if ending == "stall":
            self.server.stop_event.wait()
