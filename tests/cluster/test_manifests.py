"""The overlays on a real API server."""

import copy
import json
from itertools import product

import pytest

from tests.support.kubernetes import OVERLAYS, build, running_kubernetes
from tests.support.passwords import make_secrets

SERVICES = "slidegate-services"
PIPELINE_NAMESPACES = {
    "development": "slidegate",
    "production": "slidegate",
    "standalone": "kubeflow",
}
RIGHTS = {
    *(("ray.io", "rayjobs", verb, None) for verb in ("create", "get", "patch", "delete")),
    ("", "pods", "get", None),
    ("", "pods", "list", None),
    ("", "pods/log", "get", None),
    ("", "configmaps", "get", "kfp-launcher"),
    ("", "secrets", "get", "mlpipeline-minio-artifact"),
    ("argoproj.io", "workflowtaskresults", "create", None),
    ("argoproj.io", "workflowtaskresults", "patch", None),
    ("pipelines.kubeflow.org", "runs", "get", None),
}


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    with running_kubernetes(tmp_path_factory.mktemp("kubernetes")) as server:
        for name in {SERVICES, *PIPELINE_NAMESPACES.values()}:
            server.add_namespace(name)
        yield server


@pytest.fixture(scope="module", params=sorted(path.name for path in OVERLAYS.iterdir()))
def overlay(request, kubernetes):
    """Its documents, which the server has accepted, and the namespace of its pipeline."""
    documents = build(request.param)
    kubernetes.apply(documents, "--server-side")
    return documents, PIPELINE_NAMESPACES[request.param]


def of_kind(documents, *kinds):
    return [document for document in documents if document["kind"] in kinds]


def containers(documents):
    for workload in of_kind(documents, "Deployment", "StatefulSet", "Job"):
        yield from workload["spec"]["template"]["spec"]["containers"]


def test_it_is_accepted_but_not_with_a_mistyped_field_or_a_root_user(overlay, kubernetes):
    documents, namespace = overlay
    used = {document["metadata"].get("namespace") for document in documents}
    assert used == {None, namespace, SERVICES}
    for change, complaint in [({"runAsUsr": 1}, "runAsUsr"), ({"runAsUser": 0}, "PodSecurity")]:
        (broken,) = copy.deepcopy(of_kind(documents, "Deployment"))
        broken["spec"]["template"]["spec"]["securityContext"] |= change
        done = kubernetes.apply([broken], "--server-side", "--dry-run=server", check=False)
        assert done.returncode == 1
        assert complaint in done.stderr


def test_the_pipelines_account_has_these_rights_and_no_more(overlay, kubernetes):
    _, namespace = overlay

    def rights(account, where):
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectRulesReview",
            "spec": {"namespace": where},
        }
        login = kubernetes.login(namespace, account)
        words = ["create", "--filename=-", "--validate=false", "--output=json"]
        answer = kubernetes.kubectl(*words, documents=[review], kubeconfig=login).stdout
        return {
            (group, resource, verb, name)
            for rule in json.loads(answer)["status"]["resourceRules"]
            for group, resource, verb, name in product(
                rule["apiGroups"],
                rule["resources"],
                rule["verbs"],
                rule.get("resourceNames", [None]),
            )
        }

    anyones = rights("default", namespace)
    assert rights("slidegate-pipeline", namespace) - anyones == RIGHTS
    assert rights("slidegate-pipeline", SERVICES) == anyones
    assert not of_kind(overlay[0], "ClusterRole", "ClusterRoleBinding")


def test_the_services_admit_the_pipelines_namespace_and_its_names_lead_to_them(overlay):
    documents, namespace = overlay
    admitted = [
        source["namespaceSelector"]["matchLabels"]
        for policy in of_kind(documents, "NetworkPolicy")
        if policy["metadata"]["namespace"] == SERVICES
        for rule in policy["spec"].get("ingress", [])
        for source in rule["from"]
        if "namespaceSelector" in source
    ]
    assert admitted == [{"kubernetes.io/metadata.name": namespace}]
    services = of_kind(documents, "Service")
    names = {"{name}.{namespace}.svc.cluster.local".format(**s["metadata"]) for s in services}
    aliases = {s["spec"]["externalName"] for s in services if "externalName" in s["spec"]}
    assert aliases
    assert aliases < names


def test_it_holds_no_secret_and_requires_those_that_the_script_makes(overlay, tmp_path):
    documents, _ = overlay
    assert not of_kind(documents, "Secret")
    made = make_secrets(tmp_path / "secrets")
    keys = {"slidegate-server": made["server"], "slidegate-s3": made["s3"]}
    references = [
        reference
        for container in containers(documents)
        for source in container.get("envFrom", [])
        + [variable.get("valueFrom", {}) for variable in container.get("env", [])]
        if (reference := source.get("secretRef") or source.get("secretKeyRef"))
    ]
    assert {reference["name"] for reference in references} == keys.keys()
    for reference in references:
        assert not reference.get("optional")
        assert "key" not in reference or reference["key"] in keys[reference["name"]]
