"""Names in an agent's folder, its spool. A pid file is locked for as long as its process lives."""

AGENT_PID_FILE = "agent.pid"
LAUNCHER_PID_FILE = "launcher.pid"
LAUNCHER_SOCKET = "launcher.sock"
EPOCH = "epoch"
TRANSCRIPTS = "transcripts"

# In the state folder of a host that has joined a cluster. Its spool is `LOCAL_SPOOL` too.
IDENTITY = "identity.pem"
CONTROLLERS = "controllers"

# For the agent that a controller starts: its spool in the state folder, and what it dials there.
LOCAL_SPOOL = "spool"
EMULATED_SPOOL = "emulated"
CONTROLLER_SOCKET = "controller.sock"
