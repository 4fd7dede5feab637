"""Reruns every figure of the manual at this commit, and writes its tables.

python -m benchmarks.figures DATA --out FOLDER --rectools PYTHON

Each benchmark's own `--help` says what DATA must hold. One that has finished at this commit is not run again.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.commands import HERE

PAGES = HERE / "README.md", HERE / "docs" / "benchmarks.md", HERE / "docs" / "papers.md"
RELEASE = "9160fb4"
BENCHMARKS = {  # in order, since some read the runs of `customer_lists`
    "customer_lists": "{data} --out {out} --rectools {rectools} --rivals {rivals}",
    "shop_pages": "{nights}/journey-0 --out {out}",
    "against_release": RELEASE + " {nights}/tafeng-0/next/train.parquet --out {out} --workers",
    "serving": "{nights}/tafeng-0/run",
    "accuracy": "{data} --out {out}",
    "catalog_features": "{data} --out {out}",
    "many_customers": "--out {out}",
    "replay": "{data} --out {out} --customers 2000",
    "lift": "{data} --out {out}",
    "warehouses": "{nights}/tafeng-0/run",
    "rule_time": "--out {out}",
    "atem_paper": "{data} --out {out} --figures docs/images",
    "mdn_paper": "{data} --out {out} --figures docs/images",
}


def written(page: str, name: str, text: str) -> str:
    """The page with that text between the comments which bear the name."""
    return re.sub(
        rf"(<!-- {name} -->\n).*?(<!-- end -->)", lambda at: f"{at[1]}{text.strip()}\n{at[2]}", page, flags=re.S
    )


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=HERE, text=True).strip()


def machine() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores" + (f" of an {name[1]}" if name else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=os.path.abspath, help="the folder of the logs")
    parser.add_argument("--out", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--rectools", type=os.path.abspath, required=True, metavar="PYTHON")
    arguments = parser.parse_args()
    if git("status", "--porcelain", "distrec", "benchmarks"):
        parser.error("Commit your changes first, so that the figures can name their commit.")
    commit = git("log", "-1", "--format=%h", "distrec")
    folder, texts = arguments.out / commit, {}
    folder.mkdir(parents=True, exist_ok=True)
    for name, options in BENCHMARKS.items():
        if not (file := folder / f"{name}.md").exists():
            shutil.rmtree(out := folder / name, ignore_errors=True)
            places = vars(arguments) | {
                "out": out,
                "nights": folder / "customer_lists",
                "rivals": arguments.out / "rivals",
            }
            command = [sys.executable, "-m", f"benchmarks.{name}", *(each.format(**places) for each in options.split())]
            file.write_text(subprocess.check_output(command, cwd=HERE, text=True))
        texts[name] = file.read_text()
    texts["commit"] = f"All figures are single runs of commit {commit}'s code, on {machine()}."
    texts["headline"] = texts["customer_lists"].strip().partition("\n\n")[0]
    for page in PAGES:
        content = page.read_text()
        for name, text in texts.items():
            content = written(content, name, text)
        page.write_text(content)


if __name__ == "__main__":
    main()
