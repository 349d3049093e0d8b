"""Where a controller keeps its state and its socket."""

import os

SYSTEM_STATE_DIR = "/var/lib/ctld"
SOCKET_NAME = "ctld.sock"
SOCKET_VARIABLE = "CTLD_SOCKET"
DAEMON_PID_FILE = "ctld.pid"
LOG_URL_NAME = "log.url"

_MAX_SOCKET_PATH_BYTES = 107
_folder_descriptors: dict[str, int] = {}


def user_state_dir() -> str:
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(base, "ctld")


def default_state_dir() -> str:
    """Root runs the machine's cluster; anyone else runs their own."""
    return SYSTEM_STATE_DIR if os.geteuid() == 0 else user_state_dir()


def find_socket() -> str:
    """CTLD_SOCKET, else the user's own cluster, else the machine's."""
    if named := os.environ.get(SOCKET_VARIABLE):
        return named
    own = os.path.join(user_state_dir(), SOCKET_NAME)
    system = os.path.join(SYSTEM_STATE_DIR, SOCKET_NAME)
    for path in (own, system):
        if os.path.exists(path):
            return path
    return os.path.join(default_state_dir(), SOCKET_NAME)


def has_standby(socket: str) -> bool:
    """For a socket that does not answer: whether a controller of a shared log runs there."""
    folders = [os.path.dirname(socket)]
    if not os.environ.get(SOCKET_VARIABLE):
        folders.append(SYSTEM_STATE_DIR)  # `find_socket` passed it over for having no socket.
    return any(os.path.exists(os.path.join(f, LOG_URL_NAME)) and _has_daemon(f) for f in folders)


def _has_daemon(folder: str) -> bool:
    try:
        with open(os.path.join(folder, DAEMON_PID_FILE), "rb") as file:
            return os.path.exists(f"/proc/{int(file.read())}")
    except OSError, ValueError:
        return False


def socket_address(path: str) -> str:
    """An address for `bind` or `connect` that fits the kernel's limit, however deep `path` is.

    A long path is reached through a descriptor of its folder, which stays open. A folder has only
    one, since srun may try for hours, but it is renewed in case the folder has been made anew.
    """
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        return path
    folder, name = os.path.split(path)
    fresh = os.open(folder, os.O_PATH)
    kept = _folder_descriptors.setdefault(folder, fresh)
    if kept != fresh:
        os.dup2(fresh, kept, inheritable=False)
        os.close(fresh)
    return f"/proc/self/fd/{kept}/{name}"
