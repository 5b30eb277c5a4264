"""A real Kubernetes API server on loopback, with its garbage collector. No pod runs on it."""

import json
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import requests
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.minio import free_port
from tests.support.programs import program
from tests.support.studies import started, wait_until

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools" / "cluster" / "bin"
OVERLAYS = ROOT / "infra" / "kubernetes" / "overlays"


def build(overlay):
    text = subprocess.check_output([program("kustomize", TOOLS), "build", OVERLAYS / overlay])
    return list(yaml.safe_load_all(text))


class Kubernetes:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self._port, self._token = free_port(), secrets.token_hex()
        self.url = f"https://127.0.0.1:{self._port}"
        self.certificate, self.key = folder / "apiserver.crt", folder / "apiserver.key"
        self._etcd = f"http://127.0.0.1:{free_port()}"
        self.admin = self._kubeconfig("admin", self._token)
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        (folder / "accounts.key").write_bytes(
            rsa.generate_private_key(65537, 2048).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        self._start(
            "etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        )
        self.start_api_server()

    def start_api_server(self):
        self.api_server = self._start(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            f"--service-account-issuer={self.url}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--kubelet-preferred-address-types=InternalIP",
        )
        wait_until(self._is_ready, self.api_server)

    def start_controllers(self):
        """After the custom resources are defined: it looks for new ones only twice a minute."""
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.admin}",
            "--controllers=garbage-collector-controller",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def kubectl(self, *words, documents=(), kubeconfig=None, check=True):
        options = [f"--kubeconfig={kubeconfig or self.admin}", f"--cache-dir={self.folder}/cache"]
        done = subprocess.run(
            [program("kubectl", TOOLS), *options, *words],
            input=yaml.safe_dump_all(documents),
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def apply(self, documents, *options, check=True):
        """Unknown fields are errors, and so are warnings, such as those of Pod Security."""
        strict = ["--validate=strict", "--warnings-as-errors", "--filename=-"]
        return self.kubectl("apply", *strict, *options, documents=documents, check=check)

    def request(self, method, path, body=None):
        """As the administrator. Returns None for what does not exist."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        answer = requests.request(
            method,
            self.url + path,
            params={"fieldValidation": "Strict"} if body else None,
            data=body and json.dumps(body),
            headers={
                "Authorization": f"Bearer {self._token}",
                "Content-Type": f"application/{kind}",
            },
            verify=self.certificate,
            timeout=30,
        )
        if answer.status_code == 404 and method == "GET":
            return None
        assert answer.ok, answer.text
        return answer.json()

    def add_namespace(self, name):
        """At the strictest level of Pod Security, with the account that a cluster would add."""
        labels = {f"pod-security.kubernetes.io/{m}": "restricted" for m in ("enforce", "warn")}
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        accounts = f"/api/v1/namespaces/{name}/serviceaccounts"
        self.request("POST", accounts, {"metadata": {"name": "default"}})

    def login(self, namespace, account):
        """A kubeconfig file that holds a service account's token."""
        token = self.kubectl("create", "token", account, f"--namespace={namespace}").stdout
        return self._kubeconfig(f"{namespace}-{account}", token.strip())

    def _kubeconfig(self, name, token):
        server = {"server": self.url, "certificate-authority": str(self.certificate)}
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": server}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(yaml.safe_dump(settings))
        return path

    def _start(self, name, *options):
        log = self._stack.enter_context((self.folder / f"{name}.log").open("a"))
        command = [program(name, TOOLS), *options]
        return self._stack.enter_context(started(command, cwd=self.folder, stdout=log, stderr=log))

    def _is_ready(self):
        login = {"Authorization": f"Bearer {self._token}"}
        try:
            url = f"{self.url}/readyz"
            return requests.get(url, headers=login, verify=self.certificate, timeout=5).ok
        except OSError:
            return False


@contextmanager
def running_kubernetes(folder):
    with ExitStack() as stack:
        yield Kubernetes(folder, stack)
