"""A component for each step. `study` is the study's folder.

KFP copies only a function's own source into its container, hence the imports inside.
"""

from kfp import dsl

IMAGE = "slidegate:0.1.0"
component = dsl.component(base_image=IMAGE, install_kfp_package=False)


@component
def version_data(study: str) -> None:
    from slidegate.steps import data, relay

    relay.call(data.version_data, study)


@component
def validate_labels(study: str) -> None:
    from slidegate.steps import data, relay

    relay.call(data.validate, study)


@component
def split_patients(study: str) -> str:
    """Returns the data version."""
    from slidegate.steps import data, relay

    return relay.call(data.split, study).data_version


@component
def embed_slides(study: str) -> None:
    from slidegate.steps import data, relay

    relay.call(data.embed, study)


@component
def train_variants(study: str) -> str:
    """Returns the id of the MLflow run."""
    from slidegate.steps import relay, train

    return relay.call(train.train, study).run_id


@component
def compare_variants(study: str) -> None:
    from slidegate.steps import compare, relay

    relay.call(compare.compare, study)


@component
def gate_candidate(study: str) -> bool:
    """Returns whether to promote without waiting for a person."""
    from slidegate.steps import gate, relay

    return relay.call(gate.gate, study).promote_now


@component
def promote_candidate(study: str, run_id: str) -> None:
    from slidegate.steps import promote, relay

    relay.call(promote.promote, study, run_id=run_id)
