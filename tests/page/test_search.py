"""What a search finds, and how it says that it read each word."""

from msgspec.structs import replace
from playwright.sync_api import expect
from report_pages import page_of, result, run_of

RESULTS = [
    result("pool_half", "wrong", "MaxPool", "f16", message="expected shape [1], got shape [2]", opset=22),
    result("pool_brain", "unsupported", "MaxPool", "bf16", message="no kernel", opset=22),
    result("pool_single", op="MaxPool", opset=12),
    result(
        "exp",
        "error",
        "Exp",
        "f16",
        message="not implemented",
        expected=("unsupported",),
        unexpected=True,
        unoptimised="pass",
    ),
    result("expand", "crash", "Expand", "f16", message="an unsupported instruction"),
    result("shape", op="Shape", dtype="f8e5m2"),
    result("not", op="Not", dtype="bool"),
    result("bits", op="com.microsoft.MatMulNBits", dtype="f64"),
    replace(result("both", dtype="i64"), op=None, ops=("Exp", "MaxPool")),
]
SEARCHES = {
    "unsupported": "pool_brain",
    "not supported": "pool_brain",
    "Declined": "pool_brain",
    '"unsupported"': "expand",
    "failing": "pool_half exp expand",
    "crash or unexpected": "exp expand",
    "MaxPool bf16 or f16": "pool_half pool_brain",
    "maxpool bfloat16, fp16": "pool_half pool_brain",
    "float16": "pool_half exp expand",
    "fp8 | double": "shape bits",
    "Exp f16": "exp",
    '"Exp" in half': "pool_half exp expand",
    "Exp": "exp both",
    "Exp Expand": "exp expand both",
    "Exp and MaxPool": "both",
    "Exp+MaxPool": "both",
    "MaxPool f32 or Exp f16": "pool_single exp",
    "MaxPool not f16 or bf16": "pool_single both",
    "MaxPool -pass": "pool_half pool_brain",
    "opset 12": "pool_single",
    "MatMulNBits": "bits",
    "shape": "shape",
    "wrong shape": "pool_half",
    "not": "not",
    "not implemented": "exp",
    "official/pool_s": "pool_single",
    "u8": "",
    "expand crash": "expand",
    "MaxPool AND NOT f16": "pool_brain pool_single both",
    "opset 12 or 22": "pool_half pool_brain pool_single",
    "(Exp or Expand) type:f16": "exp expand",
    "official/p*_*l": "pool_half pool_single",
    "passes unoptimized": "exp",
}


def test_statuses_types_and_operators_are_understood_in_their_usual_spellings(show):
    page, found = show(page_of(run_of(RESULTS))), {}
    for query in SEARCHES:
        page.evaluate("q => goTo({ view: 'cases', q })", query)
        found[query] = {text.partition("/")[2] for text in page.locator("#list .id").all_text_contents()}
    assert found == {query: set(names.split()) for query, names in SEARCHES.items()}


def test_a_search_says_how_it_was_read_and_is_one_step_back(show):
    page = show(page_of(run_of(RESULTS)), "#view=cases&op=Not")
    page.click("text=Clear all filters")
    page.fill("#search", "Exp")
    expect(page.locator("#reading .term")).to_have_text(["operator Exp"])
    page.fill("#search", "maxpool fp16 or bf16 refused kernel")
    expect(page.locator("#reading .term")).to_have_text(
        [
            "operator MaxPool (for “maxpool”)",
            "type f16 (for “fp16”), or type bf16",
            "status unsupported (for “refused”)",
            "text “kernel”",
        ]
    )
    expect(page.locator("#list .id")).to_have_text(["official/pool_brain"])
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    assert page.evaluate("location.hash") == "#view=cases"
