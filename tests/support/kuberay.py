"""Lets a test play KubeRay's operator, and the kubelet that serves its pods' logs."""

import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAMESPACE = "slidegate"
JOBS = f"/apis/ray.io/v1/namespaces/{NAMESPACE}/rayjobs"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
NODE = "node"


class Operator:
    def __init__(self, kubernetes, logs, name):
        self._request, self._logs, self.name = kubernetes.request, logs, name

    def job(self):
        return self._request("GET", f"{JOBS}/{self.name}")

    def report(self, **status):
        self._request("PATCH", f"{JOBS}/{self.name}/status", {"status": status})

    def add_pod(self, role, **status):
        """From the job's own template, which the API server checks as it would any pod."""
        job = self.job()
        cluster = job["spec"]["rayClusterSpec"]
        pod = {
            "head": cluster["headGroupSpec"]["template"],
            "worker": cluster["workerGroupSpecs"][0]["template"],
            "submitter": job["spec"]["submitterPodTemplate"],
        }[role]
        owner = {key: job[key] for key in ("apiVersion", "kind")}
        owner |= {"name": self.name, "uid": job["metadata"]["uid"], "blockOwnerDeletion": True}
        pod["metadata"] |= {"name": f"{self.name}-{role}", "ownerReferences": [owner]}
        pod["spec"] |= {"nodeName": NODE, "terminationGracePeriodSeconds": 0}
        self._request("POST", PODS, pod)
        return self._request("PATCH", f"{PODS}/{self.name}-{role}/status", {"status": status})

    def start(self):
        roles = ("head", "worker", "submitter")
        pods = {role: self.add_pod(role, phase="Running") for role in roles}
        self.report(jobDeploymentStatus="Running", jobStatus="RUNNING")
        return pods

    def log(self, text):
        lines = self._logs.setdefault(f"{self.name}-submitter", [])
        lines.append(f"2030-01-01T00:00:00.{len(lines):09}Z {text}\n")

    def has_gone(self):
        pods = self._request("GET", f"{PODS}?labelSelector=slidegate/ray-job={self.name}")
        return self.job() is None and not pods["items"]


@contextmanager
def serving_logs(kubernetes):
    """Yield the lines of each pod, by its name."""
    logs = {}

    class Kubelet(BaseHTTPRequestHandler):
        def do_GET(self):
            _, _, _, pod, _ = self.path.split("/")  # /containerLogs/NAMESPACE/POD/CONTAINER
            self.send_response(200)
            self.end_headers()
            self.wfile.write("".join(logs.get(pod, [])).encode())

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(kubernetes.certificate, kubernetes.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Kubelet) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.server_port}},
        }
        kubernetes.request("POST", "/api/v1/nodes", {"metadata": {"name": NODE}, "status": status})
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield logs
        server.shutdown()
