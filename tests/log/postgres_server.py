"""A PostgreSQL server of the tests' own, reached only through a socket in its folder."""

import glob
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

PROGRAMS = max(map(os.path.dirname, glob.glob("/usr/lib/postgresql/*/bin/initdb")), default="")


class PostgresServer:
    def __init__(self, fsync="off"):
        self.folder = Path(tempfile.mkdtemp(prefix="ctld-pg-"))
        # PostgreSQL refuses to run as root.
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}
        if self._user:
            shutil.chown(self.folder, "nobody")
        self.url = f"postgresql://ctld@/postgres?host={self.folder}"
        self._options = f"-k {self.folder} -c listen_addresses= -c fsync={fsync}"
        self._run("initdb", "--no-sync", "--no-locale", "-E", "UTF8", "-U", "ctld", "-A", "trust")
        self.start()

    def start(self):
        self._run("pg_ctl", "start", "-o", self._options, "-l", self.folder / "server.log")

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def execute(self, sql):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(sql)

    def close(self):
        try:
            self.crash()
        finally:
            shutil.rmtree(self.folder)

    def _run(self, program, *words):
        command = [f"{PROGRAMS}/{program}", "-D", self.folder / "data", *words]
        subprocess.run(command, check=True, cwd="/", stdout=subprocess.DEVNULL, **self._user)
