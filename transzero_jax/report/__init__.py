"""A run's report.html. Its libraries are imported only when one is written."""

from transzero_jax.files import PathLike
from transzero_jax.parallel import hosts
from transzero_jax.pipeline.inputs import Inputs
from transzero_jax.runs.folder import RunFolder


def write_report(folder: PathLike, inputs: Inputs | None = None) -> None:
    """Writes report.html, one file with its pictures inside. The run's data is read again, unless it is given."""
    from transzero_jax.report.page import write_page

    write_page(RunFolder(folder), inputs)


@hosts.by_writer
def write_missing_report(run: RunFolder, inputs: Inputs | None) -> None:
    if not (run.path / "report.html").exists():
        write_report(str(run), inputs)
