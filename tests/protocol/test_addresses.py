import pytest

from protocol.addresses import parse_address


@pytest.mark.parametrize(
    ("text", "host"),
    [
        (":6820", ""),
        ("head.lab:6820", "head.lab"),
        ("10.0.0.1:6820", "10.0.0.1"),
        ("[::1]:6820", "::1"),
    ],
)
def test_an_address_is_written_as_it_was_read(text, host):
    assert parse_address(text) == (host, 6820)
    assert str(parse_address(text)) == text


@pytest.mark.parametrize(
    "text", ["", "6820", "head", "head:", "head:0", "a:65536", "::1:80", "a b:1"]
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="is not"):
        parse_address(text)
