"""The output of `latency_alarms.py`, as a table. It keeps a process of its own, which its noisy neighbours end with."""

import re
import subprocess
import sys
from pathlib import Path

from printing import header, paragraph, row

SCRIPT = Path(__file__).with_name("latency_alarms.py")
COUNTS = re.compile(r"(.+): of \d+ comparisons, (\d+) slower than the reference and (\d+) than a baseline; .*\((.+)\);")


def print_alarms(source: Path, comparisons: int) -> None:
    command = [sys.executable, SCRIPT, source, "--comparisons", str(comparisons)]
    titles = {"itself": f"{source.parent.name} with itself", "15% more work": "23 convolutions with 20 (15% more work)"}
    header(f"{comparisons} comparisons of", "Slower than the original", "Slower than a baseline", "Ratio")
    done, remarks = subprocess.run(command, stdout=subprocess.PIPE, text=True), []
    for line in done.stdout.splitlines():
        if counts := COUNTS.match(line):
            title, *figures = counts.groups()
            row(titles.get(title, title), *figures)
        else:
            remarks.append(f"{line}.")
    paragraph(*remarks, "The alarms miss their target, or the benchmark failed." if done.returncode else "")
