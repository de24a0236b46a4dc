"""Bring a suite up to date with its sources, or say how it has drifted from them."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from onnx_conform.errors import ConformError
from onnx_conform.files import write_tree
from onnx_conform.generate import fingerprint
from onnx_conform.generate.build import Built, Recipe, build
from onnx_conform.suite import records
from onnx_conform.suite.reader import CaseFiles, Suite
from onnx_conform.suite.records import CaseEntry, Manifest, SourceRecord
from onnx_conform.suite.transaction import transaction


@dataclass
class Outcome:
    built: Built = field(default_factory=Built)
    current: list[CaseEntry] = field(default_factory=list)  # cases that needed no work
    removed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def generate(root: Path, recipe: Recipe, jobs: int) -> Outcome:
    outcome = Outcome()
    with transaction(root) as work:
        suite = Suite(root)
        manifest = _existing_manifest(suite, outcome)
        # With --mlir nothing counts as up to date, so that the importer's refusals are always listed.
        stamp = None if recipe.mlir else fingerprint.fingerprint(recipe.overrides.entries)
        stale = [source for source in recipe.sources if not _is_current(suite, manifest, source.name, stamp)]
        names = {source.name for source in stale}
        current = {source.name for source in recipe.sources} - names
        outcome.current = [e for e in manifest.cases if e.source in current and recipe.selection.takes(e)]

        def stage(case: CaseFiles) -> list[str]:
            write_tree(work.new / case.record.id, case.files)
            return []

        if stale:
            outcome.built = build(replace(recipe, sources=stale), stage, jobs)
        _require_cases(recipe, outcome)
        if stale:
            fresh = {entry.id for entry in outcome.built.entries}
            outcome.removed = _obsolete(manifest, names, recipe, fresh)
            replaced = fresh | set(outcome.removed)
            kept = [entry for entry in manifest.cases if entry.id not in replaced]
            sources = manifest.sources | {
                name: _source_record(manifest.sources.get(name), stamp, recipe.selection.is_everything)
                for name in names
            }
            manifest = Manifest(format=records.FORMAT, sources=sources, cases=kept + outcome.built.entries)
            work.commit(manifest, names, replaced)
    _report_unmatched(recipe, manifest.cases, outcome)
    return outcome


def check(root: Path, recipe: Recipe, jobs: int) -> Outcome:
    """Like `generate`, but nothing is written and `built.drift` says what would be."""
    from onnx_conform.generate.drift import drift

    suite = Suite(root)
    listed = suite.manifest.cases if (root / records.MANIFEST).exists() else []
    hashes = {entry.id: entry.hash for entry in listed}
    outcome = Outcome(build(recipe, lambda case: drift(suite, case, hashes.get(case.record.id)), jobs))
    _require_cases(recipe, outcome)
    if listed:
        fresh = {entry.id for entry in outcome.built.entries}
        obsolete = _obsolete(suite.manifest, {source.name for source in recipe.sources}, recipe, fresh)
        outcome.built.drift += [f"{case_id}: no longer generated" for case_id in obsolete]
    _report_unmatched(recipe, listed + outcome.built.entries, outcome)
    return outcome


def _existing_manifest(suite: Suite, outcome: Outcome) -> Manifest:
    if (suite.path / records.MANIFEST).exists():
        try:
            return suite.manifest
        except records.NewerFormat:
            raise
        except ConformError as error:
            outcome.warnings.append(f"{error}; the new manifest lists only the cases generated now")
    return Manifest(format=records.FORMAT, sources={}, cases=[])


def _is_current(suite: Suite, manifest: Manifest, source: str, stamp: str | None) -> bool:
    record = manifest.sources.get(source)
    return bool(record and stamp and record.fingerprint == stamp) and fingerprint.is_intact(suite, source)


def _require_cases(recipe: Recipe, outcome: Outcome) -> None:
    if not outcome.built.entries and not outcome.current:
        raise ConformError(f"no case selected by {recipe.selection}")


def _obsolete(manifest: Manifest, sources: set[str], recipe: Recipe, fresh: set[str]) -> list[str]:
    return [
        entry.id
        for entry in manifest.cases
        if entry.source in sources and entry.id not in fresh and recipe.selection.takes(entry)
    ]


def _source_record(old: SourceRecord | None, stamp: str | None, whole: bool) -> SourceRecord:
    versions = fingerprint.versions()
    if whole or old is None:
        return SourceRecord(versions=[versions], complete=whole, fingerprint=stamp if whole else None)
    return SourceRecord(
        versions=[*(earlier for earlier in old.versions if earlier != versions), versions],
        complete=old.complete,
        fingerprint=stamp if old.fingerprint == stamp else None,
    )


def _report_unmatched(recipe: Recipe, entries: list[CaseEntry], outcome: Outcome) -> None:
    seen = {source.name for source in recipe.sources} if recipe.selection.is_everything else set()
    outcome.warnings += recipe.overrides.unmatched((entry.id for entry in entries), records.SOURCES - seen)
