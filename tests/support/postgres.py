"""A real PostgreSQL server on loopback. `make test-cluster` installs it."""

import os
import secrets
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.minio import free_port
from tests.support.programs import program
from tests.support.studies import started, wait_until

TOOLS = Path(__file__).parents[2] / ".tools" / "cluster" / "bin"


@contextmanager
def running_postgres(folder):
    """Start PostgreSQL with its data in `folder`, and yield the environment that logs in to it."""
    initdb, postgres = program("initdb", TOOLS), program("postgres", TOOLS)
    # It refuses to run as root, but a user namespace can give root another number.
    as_user = [] if os.geteuid() else [program("unshare"), "--map-user=65534"]
    login = {
        "PGHOST": "127.0.0.1",
        "PGPORT": str(free_port()),
        "PGUSER": "mlflow",
        "PGPASSWORD": secrets.token_hex(),
        "PGDATABASE": "postgres",
    }
    folder.mkdir(parents=True)
    data, password, log = folder / "data", folder / "password", folder / "postgres.log"
    password.write_text(login["PGPASSWORD"])
    options = ["--username=mlflow", f"--pwfile={password}", "--auth=scram-sha-256", "--no-sync"]
    subprocess.run(
        [*as_user, initdb, *options, "--encoding=UTF8", "--locale=C", data],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    serve = [postgres, "-D", data, "-h", "127.0.0.1", "-p", login["PGPORT"], "-k", "", "-F"]
    with log.open("w") as output, started([*as_user, *serve], stderr=output) as server:
        wait_until(lambda: "ready to accept connections" in log.read_text(), server)
        yield login
        server.send_signal(signal.SIGQUIT)  # A kill would leave its shared memory behind.
        server.wait(30)
