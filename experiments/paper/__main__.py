"""python -m experiments.paper [--only table3_components ...] [--config.data.root=DIR ...]

Runs every sweep on each data set that its paper reports. It needs the full data sets and a GPU, and resumes.
"""

import argparse
import runpy
import sys
from pathlib import Path

from transzero_jax.cli import main as transzero


def main() -> int:
    files = {path.stem: path for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", nargs="+", choices=files, default=files)
    parser.add_argument("--workdir", default="runs/paper")
    parser.add_argument("--imagenet", default="data/ImageNet", metavar="DIR", help="ImageNet's data.root")
    args, settings = parser.parse_known_args()
    codes = []
    for name in args.only:
        for source in runpy.run_path(str(files[name]))["PUBLISHED"]:
            print(f"\n{name} on {source}", flush=True)
            root = [f"--config.data.root={args.imagenet}"] if source == "ImageNet" else []
            place = [f"--config={source.lower()}", f"--workdir={args.workdir}/{name}/{source}"]
            codes.append(transzero(["sweep", str(files[name]), *place, *settings, *root]))
            if codes[-1] == 130:  # interrupted
                return 130
    return max(codes)


if __name__ == "__main__":
    sys.exit(main())
