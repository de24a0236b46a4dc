"""Find the nodes of a model that a backend gets wrong, and keep a small case for each problem."""

import argparse
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from onnx_conform import cli
from onnx_conform.cli import arguments as shared
from onnx_conform.expectations.config_files import load_config
from onnx_conform.expectations.operator_names import require_known_operators
from onnx_conform.results.records import End, Result
from onnx_conform.run.recording import Recording, require_recordable
from onnx_conform.run.session import Session
from onnx_conform.suite.reader import Suite
from onnx_conform.suite.records import digest
from onnx_conform.support.errors import ConformError, blaming
from onnx_conform.support.processes import use_one_blas_thread
from onnx_conform.support.text import one_line, printable, warn

if TYPE_CHECKING:
    from onnx_conform.diagnose.diagnosis import Conclusions
    from onnx_conform.diagnose.subject import Subject
    from onnx_conform.values.tensors import Value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a .onnx or .onnxtxt file, which is only read")
    add("--data", type=Path, metavar="FILE", help="its inputs: .npz, or .npy or .pb files (default: drawn ones)")
    add("--out", type=Path, default=Path("diagnosis"), metavar="DIR", help="a suite (default: diagnosis)")
    add("--results", type=Path, metavar="FILE", help="write each piece's outcome here, as JSON Lines")
    shared.add_jobs(parser)
    shared.add_backend(parser)


def main(arguments: argparse.Namespace) -> int:
    use_one_blas_thread()
    from onnx_conform.diagnose.subject import SOURCE, read_subject
    from onnx_conform.repro.findings import Findings
    from onnx_conform.sources.plugin_cases import require_working_in
    from onnx_conform.values.models import operators

    if arguments.results:
        require_recordable(arguments.results, arguments.config)
    backend, config = load_config(shared.request(arguments), list)
    subject = read_subject(arguments.model)
    require_known_operators(config, lambda: operators(subject.original))
    for fault in require_working_in(subject.flat):
        warn(str(fault))
    inputs, about_them = _inputs(subject, arguments.data)
    Findings(arguments.out, SOURCE).require_writable()
    session = Session(Suite(arguments.out), backend, config, arguments.jobs, arguments.timeout)
    with closing(Recording(arguments.results)) as recording:
        return _diagnose(subject, inputs, about_them, session, recording)


def _inputs(subject: "Subject", data: Path | None) -> "tuple[list[Value], str]":
    """And a line that says what they are."""
    from onnx_conform.cases import declared
    from onnx_conform.diagnose.drawn_inputs import DrawnInputs
    from onnx_conform.sources import arrays
    from onnx_conform.values import models
    from onnx_conform.values.tensors import describe_value

    graph, drawn = subject.flat.graph, DrawnInputs(subject.flat.graph)
    given = arrays.read_inputs(data, graph) if data else None
    with blaming(data or subject.path):
        values = drawn.values() if given is None else given
        declared.require_one_size_a_name(models.fed_inputs(graph), values)
    listed = ", ".join(f"{info.name} {describe_value(x)}" for info, x in zip(models.fed_inputs(graph), values))
    chosen = ", ".join(f"{name} = {size}" for name, size in drawn.sizes.items())
    if data or not values:
        return values, one_line(f"Inputs: {listed or 'none'}.", 1000)
    return values, one_line(f"Drawn inputs{chosen and f', with {chosen}'}: {listed}. --data gives your own.", 1000)


def _diagnose(
    subject: "Subject", inputs: "list[Value]", about_them: str, session: Session, recording: Recording
) -> int:
    from onnx_conform.diagnose.diagnosis import Diagnosis
    from onnx_conform.diagnose.summary import closing_lines, opening_lines, problem_lines
    from onnx_conform.support.status_line import Stages

    stages, counts, outcome = Stages(), Counter[str](), None

    def record(result: Result) -> None:
        counts[result.status] += 1
        recording.write(result)

    def say(*lines: str) -> None:
        if lines:
            stages.line.say("\n".join(lines))

    with session.pool() as pool:
        start = session.start_line(pool.start(), [], (1, 1))
        recording.begin(replace(start, suite=digest(subject.case_id().encode())[:16]), None)
        say(f"Diagnosing {printable(str(subject.path))} on {start.title}", about_them)
        try:
            diagnosis = Diagnosis(
                subject,
                session,
                pool,
                stages,
                record,
                lambda survey: say(*opening_lines(survey)),
                lambda cutter, saved: say(*problem_lines(cutter, saved)),
            )
            outcome = diagnosis.run(inputs)
        finally:
            stages.line.clear()
            unexpected, seconds = outcome.unexpected if outcome else 0, round(stages.seconds, 3)
            recording.write(End(counts=counts, unexpected=unexpected, seconds=seconds, interrupted=not outcome))
        say(*closing_lines(outcome))
    return _conclude(outcome, stages.seconds)


def _conclude(outcome: "Conclusions", seconds: float) -> int:
    from onnx_conform.diagnose.summary import last_line

    path = outcome.survey.cutter.subject.path
    if outcome.excuse and not outcome.unexpected:
        raise ConformError(f"{path}: the whole model could not be judged, as {outcome.excuse}")
    is_any_judged = any(judgement.grade != "unjudged" for judgement in outcome.survey.judgements.values())
    if not (is_any_judged or outcome.saved or outcome.unexpected):
        raise ConformError(f"{path}: no node could be judged")
    print(f"{last_line(outcome)}; {seconds:.0f} s.")
    return cli.UNEXPECTED if outcome.unexpected else cli.OK
