"""The cluster file. It names secrets, variables and token files, and never holds a password."""

from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    PositiveInt,
    StringConstraints,
    ValidationError,
    model_validator,
)

from slidegate.errors import InputError
from slidegate.study.base import Section, problems_of
from slidegate.study.yaml_text import parse_yaml

S3_ENDPOINT_VARIABLE = "AWS_ENDPOINT_URL_S3"


def _address(url: str) -> str:
    # A ValueError of ours does not repeat the input, which may hold a password.
    parts = urlsplit(url)
    if "@" in url or parts.query or parts.fragment:
        raise ValueError("give the address alone: logins belong in the environment or a secret")
    if parts.scheme not in {"http", "https"} or not parts.hostname or parts.port == 0:
        raise ValueError("give an address that starts with http:// or https://")
    return url.rstrip("/")


def _variable(name: str) -> str:
    if not (name.isidentifier() and name.isupper()):
        raise ValueError("give the name of an environment variable, in capitals, not its value")
    return name


Address = Annotated[str, AfterValidator(_address)]
Variable = Annotated[str, AfterValidator(_variable)]
Bucket = Annotated[
    str,
    StringConstraints(pattern=r"^s3://[\w.-]+(/[\w-][\w.-]*)*/?$"),
    AfterValidator(lambda url: url.rstrip("/")),
]
KubernetesName = Annotated[
    str, StringConstraints(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", max_length=63)
]


class Service(Section):
    """A server that the cluster offers."""

    url: Address
    """The address at which this machine reaches the server."""

    shorthand = "url"


class Kubeflow(Service):
    """The Kubeflow Pipelines server, and how to log in to it."""

    token_file: str | None = None
    """A file that holds a login token."""
    token_variable: Variable | None = None
    """The name of an environment variable that holds a login token."""
    cookie_variable: Variable | None = None
    """The name of an environment variable that holds a session cookie, as `name=value`."""
    ca_file: str | None = None
    """A file with the certificate of the authority that signed the server's certificate."""

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        if sum(map(bool, (self.token_file, self.token_variable, self.cookie_variable))) > 1:
            raise ValueError("give one of token_file, token_variable and cookie_variable")
        return self


class Mlflow(Service):
    in_cluster: Address = "http://mlflow:5000"
    """The address at which the cluster's pods reach the server."""
    secret: KubernetesName | None = "slidegate-mlflow"
    """The Kubernetes secret that holds MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."""


class S3(Service):
    prefix: Bucket
    """A bucket of yours, or a folder in one. It receives the patient tables, so has no default."""
    in_cluster: Address = "http://minio:9000"
    """The address at which the cluster's pods reach the server."""
    secret: KubernetesName | None = "slidegate-s3"
    """The Kubernetes secret that holds AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."""


class Volume(Section):
    """The shared disk on which the pods keep their studies."""

    claim: KubernetesName = "slidegate-studies"
    path: Annotated[str, StringConstraints(pattern=r"^(/[\w-][\w.-]*)+/?$")] = "/studies"
    """The folder at which every pod mounts the volume."""


class Ray(Section):
    """Where embedding and training run: a KubeRay RayJob of this size, or a standing cluster."""

    address: Address | None = None
    """The Jobs API of a standing cluster, as the pods reach it."""
    secret: KubernetesName | None = None
    """The Kubernetes secret that holds the standing cluster's RAY_AUTH_TOKEN."""
    workers: PositiveInt = 1
    gpus: int = Field(1, ge=0)
    """The number of GPUs of each worker. `cpus` and `memory_gb` are per worker too."""
    cpus: PositiveInt = 16
    memory_gb: PositiveInt = 64
    node_selector: dict[str, str] = {}
    hours: float = Field(48, gt=0, le=24 * 30)
    """The longest that one job may take, its wait for nodes included."""


class Cluster(Section):
    """The settings in a cluster file."""

    kubeflow: Kubeflow
    image: Annotated[str, StringConstraints(pattern=r"^\w[\w./:@-]*$")]
    mlflow: Mlflow
    s3: S3
    namespace: KubernetesName = "slidegate"
    service_account: KubernetesName = "slidegate-pipeline"
    volume: Volume = Volume()
    ray: Ray = Ray()
    image_pull_secret: KubernetesName | None = None
    hub_secret: KubernetesName | None = None
    """The Kubernetes secret that holds HF_TOKEN, for encoders that need a Hugging Face login."""

    @model_validator(mode="after")
    def _ray_reaches_s3(self) -> Self:
        if not (self.s3.secret or self.ray.address):
            raise ValueError("s3.secret is needed: a RayJob's pods have no cloud role of their own")
        return self

    @property
    def home(self) -> Path:
        """The part of the volume that Slidegate writes to."""
        return Path(self.volume.path, "slidegate")

    @property
    def environment(self) -> dict[str, str]:
        """The environment variables of every pod. Dashboards show them, so none is secret."""
        return {S3_ENDPOINT_VARIABLE: self.s3.in_cluster, "HF_HOME": str(self.home / "huggingface")}

    def run_link(self, run_id: str) -> str:
        return f"{self.kubeflow.url}/#/runs/details/{run_id}"

    def mlflow_link(self, run_id: str) -> str:
        return f"{self.mlflow.url}/#/runs/{run_id}"


def load_cluster(path: Path) -> Cluster:
    """Read and check a cluster file. Relative paths in it start at its folder."""
    if not path.is_file():
        raise InputError(f"There is no cluster file at {path}.")
    settings = parse_yaml(path.read_bytes(), path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} should hold the keys 'kubeflow', 'image', 'mlflow' and 's3'.")
    try:
        cluster = Cluster.model_validate(settings)
    except ValidationError as error:
        raise InputError(
            "\n".join(f"{path.name}: {problem}" for problem in problems_of(error))
        ) from None
    files = {
        key: str(path.absolute().parent / Path(name).expanduser())
        for key in ("token_file", "ca_file")
        if (name := getattr(cluster.kubeflow, key))
    }
    return cluster.model_copy(update={"kubeflow": cluster.kubeflow.model_copy(update=files)})
