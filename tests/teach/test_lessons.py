"""The output shown under a block of code in the course is what that code prints.

`python tests/teach/test_lessons.py` rewrites the outputs.
"""

import contextlib
import io
import re
import tempfile
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGES = [DOCS / "teaching.md", *sorted(DOCS.glob("course/[0-9]*.md"))]
BLOCK = re.compile(r"(```python\n(.*?)```\n)(\n```text\n.*?```\n)?", re.DOTALL)


def with_current_outputs(text):
    namespace, last_output = {}, text.rfind("```text")

    def rerun(block):
        if block.start() > last_output:
            return block[0]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(block[2], namespace)
        return f"{block[1]}\n```text\n{printed.getvalue().rstrip()}\n```\n" if block[3] else block[0]

    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        return BLOCK.sub(rerun, text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_outputs_are_current(page):
    text = page.read_text("utf-8")
    assert "```text" in text and text == with_current_outputs(text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_current_outputs(page.read_text("utf-8")), "utf-8")
