"""From slides and tables to a champion in the registry."""

from kfp import dsl

from slidegate_components import steps


@dsl.pipeline(name="slidegate")
def study_pipeline(study: str) -> None:
    versioned = steps.version_data(study=study)
    validated = steps.validate_labels(study=study).after(versioned)
    split = steps.split_patients(study=study).after(validated)
    embedded = steps.embed_slides(study=study).after(split)
    trained = steps.train_variants(study=study).after(embedded)
    compared = steps.compare_variants(study=study).after(trained)
    gated = steps.gate_candidate(study=study).after(compared)
    with dsl.If(gated.output == True, name="passed"):  # noqa: E712
        promoted = steps.promote_candidate(study=study, run_id=trained.output)

    # KFP's cache key ignores code and file contents. The steps keep better ones.
    for task in (versioned, validated, split, embedded, trained, compared, gated, promoted):
        task.set_caching_options(False)
