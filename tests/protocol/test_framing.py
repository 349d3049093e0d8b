import socket

import pytest

from protocol import framing, paths


def test_frames_survive_any_cutting():
    messages = [{"op": "x", "blob": b"\xff" * 300}, None, [1, 2]]
    reader, received = framing.FrameReader(), []
    for byte in b"".join(map(framing.pack_frame, messages)):
        reader.feed(bytes([byte]))
        if (body := reader.next_body()) is not None:
            received.append(framing.unpack_body(body))
    assert received == messages


def test_an_oversized_frame_is_refused_on_its_header():
    reader = framing.FrameReader()
    reader.feed((framing.MAX_FRAME_BYTES + 1).to_bytes(4))
    with pytest.raises(framing.FrameError, match="over the limit"):
        reader.next_body()


@pytest.mark.parametrize(
    "body", [b"", b"\xc1", b"\x91" * 5000, b"\xdd\xff\xff\xff\xff", b"\x01\x01"], ids=len
)
def test_malformed_bodies(body):
    with pytest.raises(framing.FrameError):
        framing.unpack_body(body)


def test_the_socket_is_the_named_then_the_users_then_the_machines(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "SYSTEM_STATE_DIR", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("CTLD_SOCKET", raising=False)
    (tmp_path / "ctld").mkdir()
    for path in (tmp_path / "ctld.sock", tmp_path / "ctld" / "ctld.sock"):
        path.touch()
        assert paths.find_socket() == str(path)
    monkeypatch.setenv("CTLD_SOCKET", "elsewhere")
    assert paths.find_socket() == "elsewhere"


def test_a_socket_can_lie_deeper_than_the_kernels_limit(tmp_path):
    path = tmp_path / ("d" * 120) / "ctld.sock"
    path.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(paths.socket_address(str(path)))
    assert path.is_socket()


def test_tries_at_a_deep_socket_share_a_descriptor_that_follows_its_folder(tmp_path):
    path = tmp_path / ("d" * 120) / "ctld.sock"
    path.parent.mkdir()
    first = paths.socket_address(str(path))
    path.parent.rmdir()
    path.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        assert paths.socket_address(str(path)) == first
        listener.bind(first)
    assert path.is_socket()
