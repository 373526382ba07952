#!/usr/bin/env python3
"""Lists the manual's links that lead nowhere, and its pages that the README leaves out. Exits 1 if there are any."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def prose(page: Path) -> str:
    """A page's text without its code blocks."""
    return re.sub(r"(?ms)^(`{3,}).*?^\1$", "", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    """The anchors of a page's headings, as forges spell them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> list[str]:
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: the link {link} leads nowhere")
    return broken


def main() -> int:
    manual = sorted(ROOT.glob("docs/*.md"))
    readme = prose(ROOT / "README.md")
    faults = [fault for page in [*sorted(ROOT.glob("*.md")), *manual] for fault in broken_links(page)]
    faults += [f"README.md does not link to docs/{page.name}" for page in manual if f"(docs/{page.name}" not in readme]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
