"""`python -m transzero_jax.main --config=configs/cub.py`, which is `transzero train`."""

import sys

from transzero_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
