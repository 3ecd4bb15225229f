"""Following a page of the docs as its reader does: save its files, run its commands, and compare what they print."""

import re
import shlex
import sys
from pathlib import Path

from support import casdyf, shell

DOCS = Path(__file__).parents[1] / "docs"
_INSTALLING = ("bash scripts/setup.sh", "source .venv/bin/activate")


def follow(page, log, shortened):
    """Go through the page's code blocks in order, and return how many outputs were compared.

    A `python` or `yaml` block is a file, named in its first line. A `text` block shows lines that the `bash` block
    before it prints. `shortened` takes the arguments of a `casdyf` command, and returns those to run.
    """
    printed = ""
    compared = 0
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL):
        if language == "bash":
            commands = text.replace("\\\n", " ").splitlines()
            printed = "".join(_run(command, log, shortened) for command in commands)
        elif language == "text":
            assert_shows(text, printed)
            compared += 1
        else:
            name = re.match(r"# (\w+\.(?:py|yml))\n", text)[1]
            Path(name).write_text(text, encoding="utf-8")
    return compared


def _run(command, log, shortened):
    if command.startswith(_INSTALLING):
        return ""
    program, *arguments = shlex.split(command, comments=True)
    if program == "python":
        return shell(sys.executable, *arguments)
    assert program == "casdyf", command
    log.clear()
    result = casdyf(*shortened(arguments))
    assert result.exit_code == 0, result.output
    return "\n".join([*log.messages, result.stdout, ""])


def assert_shows(shown, printed):
    """Each line of `shown` was printed, in that order, whatever its numbers. `...` stands for any text."""
    remaining = iter(map(_shape, printed.splitlines()))
    for line in shown.splitlines():
        if line.strip() not in ("", "..."):
            pattern = ".*".join(map(re.escape, _shape(line).split("...")))
            was_printed = any(re.fullmatch(pattern, candidate) for candidate in remaining)
            assert was_printed, f"The page shows\n{line}\nbut the command printed\n{printed}"


def _shape(line):
    """Drop what depends on the scores: the numbers, and the widths of a table's columns."""
    without_numbers = re.sub(r"[-+]?\d+(\.\d+)?", "0", line)
    return " ".join(without_numbers.split())
