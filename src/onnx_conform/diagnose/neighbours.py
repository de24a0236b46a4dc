"""Whether a fault of several nodes is made by our cut: a backend may rewrite a piece as it never does the model."""

from onnx_conform.cases.case import Case
from onnx_conform.diagnose.regions import Piece
from onnx_conform.diagnose.survey import Survey
from onnx_conform.diagnose.windows import Subgraphs
from onnx_conform.graph.editing import Editor
from onnx_conform.oracle.evaluate import CannotEvaluate
from onnx_conform.oracle.expect import true_values
from onnx_conform.reduce.candidates import Edit, fed_values
from onnx_conform.results.records import Result
from onnx_conform.values.compare import compare
from onnx_conform.values.tensors import Tensor


def is_made_by_the_cut(survey: Survey, piece: Piece, failure: Result) -> bool:
    """Only if it is gone among its real neighbours, and would show there if it were not."""
    if len(piece.nodes) == 1 or (not failure.kind and failure.status == survey.whole.status):
        return False
    left_out = {each.nodes[0] for each in survey.failures if each.region == piece.region and len(each.nodes) == 1}
    wider = Piece(piece.region, Subgraphs(survey.cutter.regions[piece.region], left_out).with_neighbours(piece.nodes))
    if wider == piece or not survey.passes(wider):
        return False
    if not failure.kind or failure.kind == "input":
        return True
    case = survey.cutter.case(piece)
    (data_set,) = case.data_sets
    wrong = survey.prober.run(case.id, case.model, data_set.inputs, [y.value for y in data_set.outputs]).outputs or []
    tensors = {info.name: y for info, y in zip(case.model.graph.output, wrong) if isinstance(y, Tensor)}
    return len(tensors) == len(data_set.outputs) and _would_show(tensors, survey.cutter.case(wider))


def _would_show(wrong: dict[str, Tensor], wider: Case) -> bool:
    """A neighbour may hide wrong values, or widen the bounds until they fit."""
    editor, graph, (data_set,) = Editor(wider.model), wider.model.graph, wider.data_sets
    for name, y in wrong.items():
        editor.feed(name, y, is_constant=True)
    edit = Edit(editor.finished(), fed_values(wider))
    try:
        outputs = true_values(edit.model, edit.inputs)
    except CannotEvaluate:  # another shape, which no reader takes
        return True
    mismatch = compare([info.name for info in graph.output], data_set.outputs, outputs).mismatch
    return mismatch is not None and not (mismatch.is_advisory or mismatch.is_in_bound)
