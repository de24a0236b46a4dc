"""Our own cases, as declared in `operators/` and `patterns/`."""

from collections.abc import Iterator

from onnx_conform.generate.case import Case, LeftOut
from onnx_conform.suite.selection import Selection


class Extended:
    name = origin = "extended"
    is_fixed = True

    def parts(self, selection: Selection) -> list[str]:
        from onnx_conform.operators import DECLARATIONS
        from onnx_conform.patterns.library import PATTERNS

        wanted = [name for name in (*DECLARATIONS, *PATTERNS) if selection.may_take_under(f"{self.name}/{name}/")]
        return sorted(wanted, key=lambda name: (not name.startswith("Cast"), name))

    def load(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        from onnx_conform.generate.pattern_cases import pattern_cases
        from onnx_conform.patterns.library import PATTERNS

        return pattern_cases(PATTERNS[part], selection) if part in PATTERNS else self._declared(part, selection)

    def _declared(self, part: str, selection: Selection) -> Iterator[Case | LeftOut]:
        import onnx

        from onnx_conform.generate.extended_case import build_case, case_id, operators_of
        from onnx_conform.operators import DECLARATIONS, OPERATORS, schemas

        if ("", part) in OPERATORS and not schemas.may_hold_subgraphs(part) and not selection.takes_ops([part]):
            return
        for target, draft in DECLARATIONS[part].planned():
            if selection.takes_id(case_id(target, draft)) and (
                not selection.ops or selection.takes_ops(operators_of(target, draft))
            ):
                try:
                    yield build_case(target, draft)
                except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
                    if onnx.defs.onnx_opset_version() == schemas.LAST_OPSET:  # then the fault is ours
                        raise
                    reason = f"left out: the checker of onnx {onnx.__version__} rejects it: {error}"
                    yield LeftOut(case_id(target, draft), reason)
