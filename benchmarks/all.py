"""Every benchmark behind docs/performance.md, one after the other.

    make bench BENCH="[--data FOLDER] [WORD...]"

Words choose the benchmarks whose command holds them all. FOLDER holds kather2016/, glioma-regions/,
mil-benchmarks/ and labels/m3c2/. Without a GPU, those that need one are left out.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

ANYWHERE = """\
-m benchmarks.release
-m benchmarks.pipeline commands
-m benchmarks.pipeline lmp1
-m benchmarks.pipeline rows
-m benchmarks.pipeline trials
-m benchmarks.pipeline regions {data}/glioma-regions --keep {scratch}/regions
-m benchmarks.cross_validation {scratch}/regions
-m benchmarks.validating --tables {data}/labels/m3c2
-m benchmarks.downloading
-m benchmarks.reading speed {data}/kather2016 --limit 100
-m benchmarks.reading fidelity {data}/kather2016 --limit 40
-m benchmarks.reading memory {data}/kather2016
-m benchmarks.masks
-m benchmarks.predicting {data}/kather2016 --memory
-m benchmarks.multi_attention accuracy {data}/mil-benchmarks
-m benchmarks.multi_attention speed
examples/mnist_bags.py {data}/mil-benchmarks/mnist_5k.csv.gz
-m benchmarks.own_parts
-m benchmarks.calibration
-m benchmarks.gate
-m benchmarks.challenge
-m benchmarks.attempts
-m benchmarks.copies {data}
"""
WITH_A_GPU = """\
-m benchmarks.embedding {data}/kather2016
-m benchmarks.predicting {data}/kather2016
-m benchmarks.training step --bags 6
-m benchmarks.training job {data}/labels/m3c2/TCGA.xlsx
-m benchmarks.tumour classifier {data}/kather2016
-m benchmarks.tumour pipeline {data}/kather2016
"""
WITHOUT_ONE = """\
-m benchmarks.embedding {data}/kather2016 --limit 16
-m benchmarks.predicting {data}/kather2016 --limit 100
-m benchmarks.training step
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    if not arguments.data.is_dir():
        parser.error(f"there is no folder {arguments.data}")
    lines = (ANYWHERE + (WITH_A_GPU if torch.cuda.is_available() else WITHOUT_ONE)).splitlines()
    if not (chosen := [line for line in lines if all(word in line for word in arguments.words)]):
        parser.error("no benchmark's command holds these words")
    failed = []
    with TemporaryDirectory() as scratch:
        places = {"data": arguments.data.absolute(), "scratch": scratch}
        for line in chosen:
            words = [word.format(**places) for word in line.split()]
            print(f"\n# python {shlex.join(words)}", flush=True)
            if subprocess.call([sys.executable, *words]):
                failed.append(line)
    sys.exit("\n".join(["These failed, or missed their target:", *failed]) if failed else 0)


if __name__ == "__main__":
    main()
