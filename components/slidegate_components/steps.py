"""A Kubeflow component for each row of the table of steps. `study` is the study's folder.

Each runs its step, then fills the artifacts that Kubeflow's UI shows. KFP copies only a function's
own source into its container, hence the imports inside.
"""

from kfp import dsl

# On a cluster, the cluster file names the image.
component = dsl.component(base_image="slidegate", install_kfp_package=False)


@component
def version_data(study: str, run_id: str) -> str:
    """Takes a folder, or the s3:// address of a submission. Returns the folder."""
    from slidegate.cluster import hosting

    hosting.perform("version", folder := hosting.begin(study, run_id))
    return folder


@component
def validate_labels(study: str, audit: dsl.Output[dsl.HTML]) -> None:
    from slidegate.cluster import artifacts, hosting

    with artifacts.showing_audit(study, audit.path):
        hosting.perform("validate", study)


@component
def split_patients(study: str) -> None:
    from slidegate.cluster import hosting

    hosting.perform("split", study)


@component
def train_tissue(study: str, mlflow_run: dsl.Output[dsl.Markdown]) -> None:
    from slidegate.cluster import artifacts, hosting

    hosting.perform("tissue", study)
    artifacts.show_classifier(study, mlflow_run.path)


@component
def embed_slides(study: str) -> None:
    from slidegate.cluster import hosting

    hosting.perform("embed", study)


@component
def train_variants(study: str, mlflow_run: dsl.Output[dsl.Markdown]) -> None:
    from slidegate.cluster import artifacts, hosting

    hosting.perform("train", study)
    artifacts.show_sweep(study, mlflow_run.path)


@component
def compare_variants(
    study: str, report: dsl.Output[dsl.HTML], metrics: dsl.Output[dsl.Metrics]
) -> None:
    from slidegate.cluster import artifacts, hosting

    hosting.perform("compare", study)
    artifacts.show_comparison(study, report.path, metrics.log_metric)


@component
def gate_candidate(study: str, verdict: dsl.Output[dsl.Markdown]) -> bool:
    """Returns whether to promote without waiting for a person."""
    from slidegate.cluster import artifacts, hosting

    hosting.perform("gate", study)
    artifacts.show_verdict(study, verdict.path)
    return hosting.may_promote(study)


@component
def promote_candidate(study: str) -> None:
    from slidegate.cluster import hosting

    hosting.perform("promote", study)


COMPONENTS = {
    "version": version_data,
    "validate": validate_labels,
    "split": split_patients,
    "tissue": train_tissue,
    "embed": embed_slides,
    "train": train_variants,
    "compare": compare_variants,
    "gate": gate_candidate,
    "promote": promote_candidate,
}
