"""The Kubeflow pipeline: a task for each of the study's steps, one after another."""

from collections.abc import Sequence
from typing import Any

from kfp import dsl

from slidegate.steps.table import Step
from slidegate.study.cluster import Cluster
from slidegate_components.steps import COMPONENTS
from slidegate_pipelines.placement import place


def study_pipeline(steps: Sequence[Step], cluster: Cluster | None = None) -> Any:
    """The tasks are the same everywhere. A cluster adds what their pods need."""
    first, *middle, last = steps

    def task_of(step: Step, **arguments: Any) -> Any:
        task = COMPONENTS[step.name](**arguments)
        task.set_caching_options(False)  # KFP's cache key ignores code and file contents.
        if cluster:
            place(task, step, cluster)
        return task

    @dsl.pipeline(name="slidegate")
    def pipeline(study: str) -> None:
        previous = task_of(first, study=study, run_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER)
        folder = previous.output
        for step in middle:
            previous = task_of(step, study=folder).after(previous)
        with dsl.If(previous.outputs["Output"] == True, name="passed"):  # noqa: E712
            task_of(last, study=folder)

    return pipeline
