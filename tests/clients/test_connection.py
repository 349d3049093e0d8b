"""A client against a stand-in controller that misbehaves on cue."""

import socket
import threading

import pytest

from clients import connection, sbatch
from clients.running import call_main
from protocol.framing import FrameReader, pack_frame, unpack_body


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Each argument is what one connection sends before it closes. Gives the requests seen."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CTLD_SOCKET", "ctld.sock")
    listener, requests = socket.socket(socket.AF_UNIX), []

    def answer(scripts):
        with listener:
            for sent in scripts:
                with listener.accept()[0] as stream:
                    reader = FrameReader()
                    while (body := reader.next_body()) is None:
                        reader.feed(stream.recv(65536))
                    requests.append(unpack_body(body))
                    stream.sendall(sent)

    def start(*scripts):
        listener.bind("ctld.sock")
        listener.listen()
        threading.Thread(target=answer, args=(scripts,), daemon=True).start()
        return requests

    yield start
    connection.controller.close()
    listener.close()


def test_a_lost_reply_is_asked_for_again_under_the_same_id(serve):
    reply = pack_frame({"ok": 7})
    requests = serve(b"", reply[:5], pack_frame({"error": "starting", "code": "retry"}), reply)
    assert connection.call("submit") == 7
    assert requests == [requests[0]] * 4


def test_pages_of_a_broken_answer_are_dropped(serve):
    first = pack_frame({"ok": 1, "more": True})
    serve(first, first + pack_frame({"ok": 2}))
    assert connection.pages("jobs") == [1, 2]


def test_a_refusal_is_not_repeated(serve):
    requests = serve(pack_frame({"error": "no", "code": "denied"}))
    with pytest.raises(connection.Refused) as caught:
        connection.call("cancel")
    assert (caught.value.code, len(requests)) == ("denied", 1)


def test_giving_up_says_that_the_job_may_exist_and_how_to_check(serve, monkeypatch, capsys):
    monkeypatch.setenv("CTLD_TIMEOUT", "0.2")
    serve(b"")
    assert call_main("sbatch", sbatch.main, ["-J", "my fit", "--wrap=true"]) == 1
    errors = capsys.readouterr().err
    assert "The job may exist" in errors
    assert "sacct -X --name='my fit'" in errors


def test_giving_up_on_a_wait_says_that_the_job_exists(serve, monkeypatch, capsys):
    monkeypatch.setenv("CTLD_TIMEOUT", "0.2")
    serve(pack_frame({"ok": [12]}))
    assert call_main("sbatch", sbatch.main, ["--wait", "--wrap=true"]) == 1
    assert "scontrol wait 12" in capsys.readouterr().err


def test_with_no_controller_it_says_that_there_is_no_job(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CTLD_SOCKET", str(tmp_path / "none" / "ctld.sock"))
    assert call_main("sbatch", sbatch.main, ["--wrap=true"]) == 1
    errors = capsys.readouterr().err
    assert "ctld start" in errors
    assert "made no job" in errors
