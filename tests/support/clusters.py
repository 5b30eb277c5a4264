"""A cluster file for servers on loopback, and the user who submits to them."""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.kfp_server import TOKEN, Kubeflow
from tests.support.studies import slidegate


@dataclass
class Lab:
    folder: Path
    kubeflow: Kubeflow
    s3: dict
    mlflow_url: str = "http://127.0.0.1:1"
    mlflow_login: dict | None = None

    @property
    def volume(self):
        return self.folder / "volume"

    def cluster_file(self, **changes):
        """The user and the pods know each server by another name, as they would on a cluster."""
        servers = {"mlflow": self.mlflow_url, "s3": self.s3["AWS_ENDPOINT_URL"]}
        settings = {
            "kubeflow": {"url": self.kubeflow.url, "token_variable": "KUBEFLOW_TOKEN"},
            "image": "registry.invalid/slidegate:test",
            "volume": {"path": str(self.volume)},
            **{
                name: {"url": url.replace("127.0.0.1", "localhost"), "in_cluster": url}
                for name, url in servers.items()
            },
        }
        settings["s3"]["prefix"] = "s3://slidegate"
        path = self.folder / "cluster.yaml"
        path.write_text(yaml.safe_dump(settings | changes))
        return path

    @property
    def secrets(self):
        keys = {name: self.s3[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
        unused = {"MLFLOW_TRACKING_USERNAME": "pipeline", "MLFLOW_TRACKING_PASSWORD": "dummy-login"}
        return {"slidegate-s3": keys, "slidegate-mlflow": self.mlflow_login or unused}

    @property
    def user(self):
        """Without the S3 endpoint, which must come from the cluster file."""
        own = {name: value for name, value in self.s3.items() if name != "AWS_ENDPOINT_URL"}
        return own | self.secrets["slidegate-mlflow"] | {"KUBEFLOW_TOKEN": TOKEN}

    def slidegate(self, *words, env=None, **options):
        cluster = self.folder / "cluster.yaml"
        return slidegate(*words, "--cluster", cluster, env=self.user | (env or {}), **options)

    def workspace(self, run):
        return self.volume / "slidegate" / "studies" / "small" / "runs" / run.id


def secrets_in(text, lab, *others):
    values = [lab.user[name] for name in ("AWS_SECRET_ACCESS_KEY", "MLFLOW_TRACKING_PASSWORD")]
    text = text if isinstance(text, str) else json.dumps(text, default=str)
    return [value for value in [*values, TOKEN, *others] if value in text]
