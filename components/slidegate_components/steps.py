"""A component for each step. `study` is the study's folder.

KFP copies only a function's own source into its container, hence the imports inside.
"""

from kfp import dsl

# On a cluster, the cluster file names the image.
component = dsl.component(base_image="slidegate", install_kfp_package=False)


@component
def version_data(study: str, run_id: str) -> str:
    """Takes a folder, or the s3:// address of a submission. Returns the folder."""
    from slidegate.cluster import hosting

    return hosting.begin(study, run_id)


@component
def validate_labels(study: str, audit: dsl.Output[dsl.HTML]) -> None:
    from slidegate.cluster import artifacts, hosting
    from slidegate.steps.data import old as data

    with artifacts.showing_audit(study, audit.path):
        hosting.call(data.validate, study)


@component
def split_patients(study: str) -> str:
    """Returns the data version."""
    from slidegate.cluster import hosting
    from slidegate.steps.data import old as data

    return hosting.call(data.split, study).data_version


@component
def train_tissue(study: str, mlflow_run: dsl.Output[dsl.Markdown]) -> None:
    from slidegate.cluster import artifacts, hosting
    from slidegate.steps.embed import tissue

    hosting.call_on_ray(tissue.train_classifier, study)
    artifacts.show_classifier(study, mlflow_run.path)


@component
def embed_slides(study: str) -> None:
    from slidegate.cluster import hosting
    from slidegate.steps.data import old as data

    hosting.call_on_ray(data.embed, study)


@component
def train_variants(study: str, mlflow_run: dsl.Output[dsl.Markdown]) -> str:
    """Returns the id of the MLflow run."""
    from slidegate.cluster import artifacts, hosting
    from slidegate.steps.sweep import train

    hosting.call_on_ray(train.train, study)
    return artifacts.show_sweep(study, mlflow_run.path).run_id


@component
def compare_variants(
    study: str, report: dsl.Output[dsl.HTML], metrics: dsl.Output[dsl.Metrics]
) -> None:
    from slidegate.cluster import artifacts, hosting
    from slidegate.steps import compare

    comparison = hosting.call(compare.compare, study)
    artifacts.show_comparison(comparison, report.path, metrics.log_metric)


@component
def gate_candidate(study: str, verdict: dsl.Output[dsl.Markdown]) -> bool:
    """Returns whether to promote without waiting for a person."""
    from slidegate.cluster import artifacts, hosting
    from slidegate.steps.release import gate

    result = hosting.call(gate.gate, study)
    artifacts.show_verdict(result, verdict.path)
    return result.promote_now


@component
def promote_candidate(study: str, run_id: str) -> None:
    from slidegate.cluster import hosting
    from slidegate.steps.release import promote

    hosting.call(promote.promote, study, run_id=run_id)
