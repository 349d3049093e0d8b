"""What a daemon says about itself, in one format for the controller and the agents."""

import os
import sys
from typing import TextIO, cast

import structlog


def set_up(as_json: bool) -> None:
    plain = structlog.dev.ConsoleRenderer(
        colors=False, exception_formatter=structlog.dev.plain_traceback
    )
    rendering: list[structlog.typing.Processor] = (
        [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
        if as_json
        else [plain]
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *rendering,
        ],
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, _Lossy())),
    )


class _Lossy:
    """Standard error, which may be on the very disk that is full."""

    def write(self, text: str) -> None:
        try:
            os.write(sys.stderr.fileno(), text.encode(errors="backslashreplace"))
        except OSError:
            pass

    def flush(self) -> None:
        pass
