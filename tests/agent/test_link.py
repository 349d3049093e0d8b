import pytest
import trio
import trio.testing

from ctld.agent import link, messages
from protocol import framing


def frame(number, job):
    return framing.pack_frame([number, [["Forget", [job, 0]]]])


async def test_a_repeated_frame_is_dropped_and_a_missing_one_ends_the_link():
    ours, theirs = trio.testing.memory_stream_pair()
    await theirs.send_all(frame(1, 7) + frame(1, 7) + frame(2, 8) + frame(4, 9))
    async with link.to_controller(ours) as line:
        assert [(await line.receive())[0].job for _ in range(2)] == [7, 8]
        with pytest.raises(link.LinkDown, match="the one before it was lost"):
            await line.receive()


@pytest.mark.parametrize(
    "data",
    [b"\xff\xff\xff\xff", framing.frame(b"\xc1"), framing.frame(b"\x91" * 5000)]
    + [framing.pack_frame(each) for each in (1, ["a", []], [1, [["Launch", []]]], [1, [[{}, 2]]])],
    ids=lambda data: data[:12].hex(),
)
async def test_what_is_not_a_report_ends_the_link(data):
    ours, theirs = trio.testing.memory_stream_pair()
    await theirs.send_all(data)
    async with link.to_agent(ours) as line:
        with pytest.raises(link.LinkDown, match="malformed"):
            await line.receive()


async def test_a_burst_larger_than_a_frame_arrives_whole_and_in_order():
    ours, theirs = trio.testing.memory_stream_pair()
    sent = [messages.Rejected(letter * (4 << 20)) for letter in "abcde"]
    async with link.to_agent(ours) as sender, link.to_controller(theirs) as receiver:
        for message in sent:
            sender.post(message)
        await sender.flush()
        assert [(await receiver.receive())[0] for _ in sent] == sent
