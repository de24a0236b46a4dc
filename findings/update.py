"""Write what comes from findings/causes: docs/findings.md, the README's headline, and the expectations' reasons."""

import argparse
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

import page
import tomlkit
from catalogue import ROOT, Finding, cited_by, findings, shipped_configs

from onnx_conform.support.files import write_atomically


def texts() -> Iterator[tuple[Path, str]]:
    found = findings()
    for path in shipped_configs():
        yield path, _with_reasons(path, found)
    yield ROOT / "docs/findings.md", page.render(found)
    yield ROOT / "README.md", page.with_headline((ROOT / "README.md").read_text("utf-8"), found)


def _with_reasons(path: Path, found: Mapping[str, Finding]) -> str:
    def rewritten(line: re.Match[str]) -> str:
        finding_id = cited_by(tomllib.loads(line[0])["reason"])
        if finding_id is None:
            return line[0]
        if finding_id not in found:
            raise SystemExit(f"{path}: cites {finding_id}, which findings/causes lacks")
        return f"reason = {tomlkit.string(found[finding_id].reason).as_string()}"

    return re.sub(r"(?m)^reason = .*$", rewritten, path.read_text("utf-8"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and exit 1 if a file is out of date")
    only_check = parser.parse_args().check
    outdated = {path: text for path, text in texts() if path.read_text("utf-8") != text}
    for path, text in outdated.items():
        print(f"{'out of date' if only_check else 'wrote'}: {path.relative_to(ROOT)}")
        if not only_check:
            write_atomically(path, text.encode())
    return 1 if only_check and outdated else 0


if __name__ == "__main__":
    sys.exit(main())
