"""The manual's links lead somewhere, and its command lines are ones that the program takes."""

import re
import shlex

import pytest
from support import ROOT

from onnx_conform.cli import _parser

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
INLINE = re.compile(r"`([^`]+)`")
PLACEHOLDERS = {"NAME": "onnxslim", "MODE": "inputs", "N": "1", "S": "1", "I/N": "1/2"}  # with a value that parses

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors_of(text):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(text, page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", INLINE.sub("", FENCED.sub("", text))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target.read_text())):
            yield link


def commands_in(text):
    """The arguments of each. Of a console transcript, only the lines after a prompt count."""
    lines = [" ".join(span.split()) for span in INLINE.findall(FENCED.sub("", text))]
    for language, block in FENCED.findall(text):
        if language in ("sh", "console"):
            lines += re.findall(r"^ *\$ (.*)" if language == "console" else r"^ *(.*)", block, re.MULTILINE)
    found = (shlex.split(line, comments=True)[1:] for line in lines if line.startswith("onnx-conform "))
    # A bare name such as `onnx-conform repro` only refers to the command.
    return [words for words in found if len(words) > 1 and words[0] != "COMMAND"]


def refused(commands):
    parser = _parser()
    for words in commands:
        try:
            parser.parse_args([PLACEHOLDERS.get(word, word) for word in words])
        except SystemExit as stop:
            if stop.code:
                yield shlex.join(words)


@each_page
def test_relative_links_and_anchors_resolve(page):
    assert list(broken_links(page.read_text(), page)) == []


@each_page
def test_commands_parse(page):
    assert list(refused(commands_in(page.read_text()))) == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in readme] == []


def test_the_checks_notice_a_stale_page():
    text = """[a](docs/commands.md#exit-codes), [b](docs/gone.md), [c](docs/commands.md#gone), `onnx-conform run
--gone`
```sh
onnx-conform fuzz --seconds 5  # --gone
onnx-conform fuzz --seconds soon
```
```console
$ onnx-conform gone now
onnx-conform prints this
```
"""
    assert list(broken_links(text, PAGES[0])) == ["docs/gone.md", "docs/commands.md#gone"]
    assert list(refused(commands_in(text))) == ["run --gone", "fuzz --seconds soon", "gone now"]
