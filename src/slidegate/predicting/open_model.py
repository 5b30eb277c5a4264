"""A registered model that is ready for new slides. The command and the Python API share it."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from slidegate.backends import s3
from slidegate.backends.pyfunc import fetch_packaged, is_registered_by
from slidegate.backends.s3 import SlideCache
from slidegate.cohorts.outline_matching import outlines_for
from slidegate.cohorts.tables import export_csv
from slidegate.errors import InputError
from slidegate.inference.isolated import IsolatedModel, Request, early_worker
from slidegate.inference.results import Row, failed, patient_table, slide_table
from slidegate.inference.worker import Worker
from slidegate.predicting.new_slides import NewSlide, new_slides
from slidegate.predicting.results_folder import ResultsFolder
from slidegate.predicting.slide_reports import SlideReport
from slidegate.reports.slide_pages import Heading, index_page
from slidegate.runtime.files import code_version, file_digest, key_of, write_text
from slidegate.runtime.progress import SILENT, Progress
from slidegate.slides.outline_choice import OutlineFile
from slidegate.steps.data.sources import slide_cache
from slidegate.study.cohort import RegionChoice
from slidegate.study.schema import Compute, Study
from slidegate.study.user_code import Code
from slidegate.study.workspace import Workspace

ACTIVITY = "Predicting"
_NOT_REACHED = failed("not_reached", "The run ended before this slide. Run it again.")


@dataclass(frozen=True, kw_only=True)
class Options:
    out: Path | None = None
    heatmaps: bool = True
    """Needs `out`."""
    mpp: float | None = None
    context: Path | None = None
    patients: Path | None = None
    regions: Path | None = None
    """A folder of outlines."""
    all_tissue: bool = False
    """Whether a slide without outlines is used whole, though the model was trained within them."""


@dataclass(frozen=True)
class Tables:
    slides: pd.DataFrame
    patients: pd.DataFrame


class OpenModel:
    def __init__(
        self,
        uri: str,
        *,
        encoder_weights: Path | None = None,
        cache: SlideCache | None = None,
        worker: Worker | None = None,
        trust_code: bool = False,
        known_code: Iterable[Code] = (),
    ) -> None:
        """A model that carries other code than the `known_code` needs `trust_code`."""
        worker = worker or early_worker()
        self._scratch = tempfile.TemporaryDirectory()
        scratch = Path(self._scratch.name)
        self._model = IsolatedModel(fetch_packaged(uri, scratch), encoder_weights, worker)
        self._cache = cache or slide_cache(scratch, Compute())
        self.uri, self.card = uri, self._model.card
        if not trust_code:
            try:
                self.card.require_trusted(known_code)
            except InputError:
                self.close()
                raise

    @classmethod
    def of_study(
        cls, study: Study, workspace: Workspace, uri: str | None = None, *, trust_code: bool = False
    ) -> Self:
        """The champion, unless a URI in the study's store or a model's folder is given."""
        worker, weights = early_worker(), study.encoder.weights
        with ExitStack() as stack:
            if uri is None or not Path(uri).is_dir():
                from slidegate.backends.mlflow.store import open_store

                store = stack.enter_context(open_store(study, workspace))
                uri = uri or store.registry.champion_uri()
            return cls(
                uri,
                encoder_weights=workspace.locate(weights) if weights else None,
                cache=slide_cache(workspace.state, study.compute),
                worker=worker,
                trust_code=trust_code or is_registered_by(study, uri),
                known_code=study.code.values(),
            )

    def predict(
        self, inputs: Sequence[str], options: Options, progress: Progress = SILENT
    ) -> Tables:
        """With `out`, each slide is kept as it is finished, and a rerun carries on from there."""
        features = self.card.extraction is None
        if options.context and not features:
            raise InputError("This model reads slides, so it takes no context folder.")
        slides = new_slides(
            inputs,
            self._cache,
            features=features,
            context=options.context,
            patients=options.patients,
        )
        outlines = self._outlines(slides, options)
        out = ResultsFolder(options.out.absolute()) if options.out else None
        keys = (
            {
                slide.slide_id: self._key(slide, outlines[slide.slide_id], options)
                for slide in slides
            }
            if out
            else {}
        )
        self._model.load()
        with ExitStack() as stack:
            rows = stack.enter_context(out.resumed(keys)) if out else {}
            try:
                for slide in progress.track(
                    ACTIVITY, [s for s in slides if s.slide_id not in rows]
                ):
                    row = rows[slide.slide_id] = self._row(
                        slide, outlines[slide.slide_id], options, out
                    )
                    # An unreadable slide may be a passing fault, so it is tried again.
                    if out and row["status"] != "unreadable":
                        out.remember(slide.slide_id, keys[slide.slide_id], row)
            finally:
                tables = self._tables(slides, rows)
                if out:
                    self._write(tables, out)
        return tables

    @property
    def warning(self) -> str:
        """What a user must know before trusting the model's probabilities, if anything."""
        if self.card.format_version > 1:
            return ""
        return (
            "This model is from Slidegate 0.1.0. If it was trained on one slide a step (as `lmp1` "
            "models and those of under 50 slides were), it understates the rarer class. Train it "
            "again."
        )

    def close(self) -> None:
        self._model.close()
        self._scratch.cleanup()

    def _outlines(
        self, slides: Sequence[NewSlide], options: Options
    ) -> dict[str, OutlineFile | None]:
        if options.regions and self.card.imported:
            raise InputError("This model reads feature files, which cannot be cut to outlines.")
        if self.card.outline(None) and not (options.regions or options.all_tissue):
            raise InputError(
                "This model was trained within outlines. Give their folder with --regions, or "
                "--all-tissue to score whole slides."
            )
        paths = {slide.slide_id: slide.file.name for slide in slides}
        found = outlines_for(paths, options.regions.absolute()) if options.regions else {}
        if options.regions and not found:
            raise InputError(f"No file in {options.regions} is named after one of the slides.")
        if options.all_tissue:
            otherwise = None
        elif options.regions and not self.card.regions:
            otherwise = OutlineFile(None, RegionChoice())
        else:
            otherwise = self.card.outline(None)
        return {n: self.card.outline(found[n]) if n in found else otherwise for n in paths}

    def _row(
        self,
        slide: NewSlide,
        outline: OutlineFile | None,
        options: Options,
        out: ResultsFolder | None,
    ) -> Row:
        with ExitStack() as stack:
            try:
                path = stack.enter_context(slide.file.locate())
            except s3.UnusableObjectError as error:
                return failed("unreadable", str(error))
            report = None
            if out and options.heatmaps:
                heading = Heading(
                    slide.slide_id, slide.patient_id, self.uri, self.card.data_version
                )
                report = SlideReport(out, heading, self.card, path, options.mpp)
            return self._model.row(Request(path, options.mpp, slide.file.context, report, outline))

    def _key(self, slide: NewSlide, outline: OutlineFile | None, options: Options) -> str:
        file = slide.file.name, slide.file.version(), outline and outline.key
        return key_of(self._identity, file, slide.patient_id, options.mpp, options.heatmaps)

    @cached_property
    def _identity(self) -> str:
        files = sorted(path for path in self._model.folder.iterdir() if path.is_file())
        return key_of(self.uri, code_version(), [file_digest(path) for path in files])

    def _tables(self, slides: Sequence[NewSlide], rows: dict[str, Row]) -> Tables:
        ids, decider = [slide.slide_id for slide in slides], self.card.decider
        table = slide_table(decider, ids, (rows.get(name, _NOT_REACHED) for name in ids))
        table.insert(2, "patient_id", [slide.patient_id for slide in slides])
        return Tables(table, patient_table(decider, table))

    def _write(self, tables: Tables, out: ResultsFolder) -> None:
        export_csv(tables.slides, out.slides)
        export_csv(tables.patients, out.patients)
        pages = {name: out.page(name) for name in tables.slides["slide_id"]}
        links = {n: p.relative_to(out.folder).as_posix() for n, p in pages.items() if p.exists()}
        write_text(out.index, index_page(self.uri, self.card.decider, tables.slides, links))
