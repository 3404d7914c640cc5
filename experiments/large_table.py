"""python -m experiments.large_table: the time to read 50,000 rows of 100 columns."""

import tempfile
import time
from pathlib import Path

import numpy as np

from transzero_jax.data.tables import read_table

ROWS, COLUMNS = 50_000, 100
MIXED = (["yes", "no", "?"], ["red", "blue", "red; green", ""], [f"{i} cm" for i in range(300)], list("0123456789"))


def main() -> None:
    rng = np.random.default_rng(0)
    makers = {
        "measurements, all distinct": lambda j: [f"{x:.6f}" for x in rng.uniform(0, 100, ROWS).tolist()],
        "flags, words, units and gaps": lambda j: rng.choice(MIXED[j % len(MIXED)], ROWS).tolist(),
    }
    for name, make in makers.items():
        columns = [["class", *(f"species {i}" for i in range(ROWS))]]
        columns += [[f"trait {j}", *make(j)] for j in range(COLUMNS)]
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "table.csv")).write_text("\n".join(map(",".join, zip(*columns, strict=True))))
            del columns
            wall, cpu = time.perf_counter(), time.process_time()
            table = read_table(path)
            print(f"{name}: {time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s of CPU), {table}")


if __name__ == "__main__":
    main()
