"""Measures `fit` on folders of your own, each with train/, test_seen/, test_unseen/ and classes.csv.

python -m experiments.rival SET... [--workdir runs/rival] [--parts scores add fits traits splits shots stress]
python -m experiments.rival SET --parts time     # the rival alone, from an empty cache if TRANSZERO_CACHE is one
"""

import argparse
import time
from pathlib import Path

import transzero_jax as tz
from experiments.rival import models, splits
from transzero_jax.backbones import load_backbone
from transzero_jax.config.settings import SIGLIP
from transzero_jax.data.photos import photos_in
from transzero_jax.pipeline.cache import FeatureCache

PARTS = ("scores", "add", "fits", "traits", "splits", "shots", "stress")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--workdir", type=Path, default=Path("runs/rival"))
    parser.add_argument("--parts", nargs="+", choices=(*PARTS, "time"), default=PARTS)
    parser.add_argument("--others", nargs="*", type=Path, help="sets that `fits` should turn away (default: the rest)")
    parser.add_argument("--epochs", type=int, help="of the network, in place of `fit`'s own number")
    args = parser.parse_args()
    tz.tune_process()
    tz.show_progress(False)
    for folder in args.sets:
        if "time" in args.parts:
            began = time.monotonic()
            FeatureCache(photos_in(folder / "train"), load_backbone(SIGLIP, "auto", "stretch"), 224).fill()
            print(f"{folder.name}: SigLIP 2 embeds the training photos in {time.monotonic() - began:.0f} s")
            continue
        data, others = splits.Data(folder), [other for other in args.others or args.sets if other != folder]
        for names in (True, False) if set(args.parts) - {"splits", "shots", "stress"} else ():
            workdir = args.workdir / f"{folder.name}{'' if names else '-no-names'}"
            run = models.Run(data, workdir, names, others, {"train.epochs": args.epochs} if args.epochs else {})
            for part in (part for part in args.parts if hasattr(run, part)):
                print(f"{run.folder.name}, {part}: {getattr(run, part)()}", flush=True)
        for part in (part for part in args.parts if hasattr(data, part)):
            print(f"{folder.name}, {part}: {getattr(data, part)()}", flush=True)


if __name__ == "__main__":
    main()
