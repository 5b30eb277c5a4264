"""From slides and tables to a champion in the registry."""

from typing import Any

from kfp import dsl

from slidegate.study.cluster import Cluster
from slidegate_components import steps
from slidegate_pipelines.placement import AUDITING, HASHING, SCORING, SMALL, WAITING, place


def study_pipeline(*, tissue: bool = False, cluster: Cluster | None = None) -> Any:
    """The same tasks everywhere. A cluster adds what their pods need."""

    @dsl.pipeline(name="slidegate")
    def pipeline(study: str) -> None:
        versioned = steps.version_data(study=study, run_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER)
        folder = versioned.output
        validated = steps.validate_labels(study=folder)
        split = steps.split_patients(study=folder).after(validated)
        learnt = [steps.train_tissue(study=folder).after(split)] if tissue else []
        embedded = steps.embed_slides(study=folder).after(split, *learnt)
        trained = steps.train_variants(study=folder).after(embedded)
        compared = steps.compare_variants(study=folder).after(trained)
        gated = steps.gate_candidate(study=folder).after(compared)
        with dsl.If(gated.outputs["Output"] == True, name="passed"):  # noqa: E712
            promoted = steps.promote_candidate(study=folder, run_id=trained.outputs["Output"])

        for size, tasks in {
            HASHING: [versioned],
            AUDITING: [validated, split],
            WAITING: [*learnt, embedded, trained],
            SCORING: [compared, gated],
            SMALL: [promoted],
        }.items():
            for task in tasks:
                # KFP's cache key ignores code and file contents. The steps keep better ones.
                task.set_caching_options(False)
                if cluster:
                    place(task, size, cluster)

    return pipeline
