"""Batch scripts as people really save them, and the directives at their top."""

lazy from collections.abc import Iterator

from .running import Failure

MAX_SCRIPT_BYTES = 4 * 1024 * 1024
MAX_DIRECTIVE_BYTES = 128 * 1024

_UTF8_MARK = b"\xef\xbb\xbf"
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
# What web pages and word processors make of the dashes and quotes in a pasted directive.
_LONG_DASHES = "\u2013\u2014\u2212"
_CLOSING_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}


def plain_text(raw: bytes) -> bytes:
    """Undo what an editor added: a byte-order mark, UTF-16, and DOS or Mac line ends."""
    if raw.startswith(_UTF16_MARKS):
        try:
            raw = raw.decode("utf-16").encode()
        except UnicodeError:
            raise Failure("The file starts like UTF-16 but is not: save it as UTF-8") from None
    raw = raw.removeprefix(_UTF8_MARK).replace(b"\r\n", b"\n")
    return raw if b"\n" in raw[:-1] else raw.replace(b"\r", b"\n")


def clean_script(raw: bytes) -> bytes:
    """The script that the job will run."""
    if not raw:
        raise Failure("Batch script is empty!")
    script = plain_text(raw).lstrip()
    if not script:
        raise Failure("Batch script contains only whitespace!")
    if not script.startswith(b"#!"):
        raise Failure(
            "This does not look like a batch script.  The first\n"
            "line must start with #! followed by the path to an interpreter.\n"
            "For instance: #!/bin/sh"
        )
    if b"\0" in script:
        raise Failure("Batch script contains a NUL character: is it a binary file?")
    return script


def find_directives(script: bytes, mark: bytes) -> Iterator[tuple[int, str]]:
    """The number and text of each line that starts with `mark`, up to the first command."""
    for number, line in enumerate(script[: _first_command(script)].split(b"\n"), 1):
        if line.startswith(mark):
            if len(line) > MAX_DIRECTIVE_BYTES:
                raise Failure(f"line {number} is longer than {MAX_DIRECTIVE_BYTES} bytes")
            yield number, line[len(mark) :].decode(errors="surrogateescape")


def late_directive(script: bytes, mark: bytes) -> int:
    """The number of the first line that would be a directive but for a command above it, or 0."""
    begun = _first_command(script)
    late = script.find(b"\n" + mark, begun)
    # After a here-document or a second #!, it is most likely part of a script that this one writes.
    if late < 0 or any(sign in script[begun:late] for sign in (b"<<", b"#!")):
        return 0
    return script.count(b"\n", 0, late) + 2


def _first_command(script: bytes) -> int:
    """Where its line starts. Past the end if there is none."""
    start = 0
    while start < len(script):
        end = script.find(b"\n", start)
        line = script[start:] if end < 0 else script[start:end]
        if line.strip()[:1] not in (b"", b"#"):
            break
        start += len(line) + 1
    return start


def located(error: Failure, path: str, number: int) -> Failure:
    """The same failure, with its place at the end of its first line."""
    first, newline, rest = error.message.partition("\n")
    return Failure(f"{first} ({path}, line {number}){newline}{rest}", error.status, bare=error.bare)


def split_words(text: str, *, like_shell: bool = False) -> list[str]:
    """Words with quotes and backslashes, up to a comment, and with no expansion.

    In a directive any `#` starts a comment, and a backslash escapes anything, even in quotes.
    """
    if text.isascii() and not any(map(text.__contains__, "\"'\\#")):
        return text.split()
    words: list[str] = []
    word: str | None = None
    closing = ""
    characters = iter(text)
    for character in characters:
        if character == "\\" and not (like_shell and closing == "'"):
            escaped = next(characters, "")
            is_literal = like_shell and closing and escaped not in '"\\$`'
            word = (word or "") + (character + escaped if is_literal else escaped)
        elif character == closing:
            closing = ""
        elif closing:
            word = f"{word}{character}"
        elif character in _CLOSING_QUOTES:
            word, closing = word or "", _CLOSING_QUOTES[character]
        elif character == "#" and not (like_shell and word is not None):
            break
        elif not character.isspace():
            word = (word or "") + character
        elif word is not None:
            words.append(word)
            word = None
    if closing:
        raise Failure(f"Unmatched quote: a closing {closing} is missing")
    return words if word is None else [*words, word]


def directive_words(text: str) -> list[str]:
    """The arguments that a directive means, forgiving `--time = 5` and typographic dashes."""
    words: list[str] = []
    is_open = False  # The last word is an option that ends in `=` and waits for its value.
    for word in map(_mend_dashes, split_words(text)):
        last = words[-1] if words else ""
        if (is_open and not word.startswith("-")) or (
            word.startswith("=") and last.startswith("--") and "=" not in last
        ):
            words[-1] += word
        elif word != "=" or not (len(last) == 2 and last.startswith("-")):
            words.append(word)
        is_open = words[-1].startswith("--") and words[-1].find("=") == len(words[-1]) - 1
    return words


def _mend_dashes(word: str) -> str:
    name = word.lstrip("-" + _LONG_DASHES)
    if word[: len(word) - len(name)].isascii():
        return word
    return ("-" if len(name) == 1 or not name[1:2].islower() else "--") + name
