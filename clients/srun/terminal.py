"""The user's terminal, while --pty lends it to a task."""

import os
import termios
import tty

from ..lasting import catch, signal


class Terminal:
    def __init__(self) -> None:
        self.resized, announce = os.pipe()
        """Readable when the window has changed its size."""
        self._usual = termios.tcgetattr(0)
        catch((signal.SIGWINCH,), lambda number: os.write(announce, b"."))
        tty.setraw(0, termios.TCSADRAIN)

    def take_size(self) -> tuple[int, int]:
        os.read(self.resized, 4096)
        return termios.tcgetwinsize(0)

    def restore(self) -> None:
        try:
            termios.tcsetattr(0, termios.TCSADRAIN, self._usual)
        except termios.error:
            pass  # It has been hung up.
