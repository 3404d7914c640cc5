"""The `transzero` command. JAX is imported only once the arguments are known to be sound."""

import argparse
import atexit
import contextlib
import gc
import importlib
import io
import json
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import transzero_jax as tz
from transzero_jax.errors import InputError, Preempted, printable
from transzero_jax.files import new_folder
from transzero_jax.inference.predictions import write_csv

Arguments = argparse.Namespace
_OVERRIDES = "Any setting can be changed with --config.KEY=VALUE, as in --config.train.epochs=24."


def train(args: Arguments) -> None:
    """Train and score a config, or go on from where it stopped."""
    _join_hosts(args)
    config = tz.load_config(args.config, args.overrides)
    _show_run(tz.train_and_evaluate(config, args.workdir, callbacks=[tz.SaveOnSigterm()]), args)


def _join_hosts(args: Arguments) -> None:
    given = [value is not None for value in (args.coordinator, args.hosts, args.host)]
    if any(given) and not (all(given) and 0 <= args.host < args.hosts):
        raise InputError("Give all of --coordinator, --hosts and --host, and count hosts from 0.")
    if args.distributed or args.coordinator:
        from transzero_jax.parallel import hosts

        hosts.connect(args.coordinator, args.hosts, args.host)


def fit(args: Arguments) -> None:
    """Train on your own photos, and a table of attributes or just the classes' names."""
    more = {"classes": args.classes, "unlabelled": args.unlabelled, "names": not args.no_names}
    overrides = {f"data.{key}": value for key, value in _reading(args).items()} | args.overrides
    _show_run(
        tz.fit(args.photos, args.attributes, args.workdir, overrides, callbacks=[tz.SaveOnSigterm()], **more), args
    )


def inspect(args: Arguments) -> None:
    """Show how a table and photos are understood, before any training."""
    from transzero_jax.data import inspection

    print(*map(printable, inspection.inspect(args.photos, args.attributes, **_reading(args))), sep="\n")


def _reading(args: Arguments) -> dict[str, str]:
    """The options that say how to read a table, as `read_table` takes them."""
    given = {"columns": "; ".join(args.column), "sheet": args.sheet, "layout": args.layout}
    return {key: value for key, value in given.items() if value}


def _classes(args: Arguments) -> Any:
    """The table of `--classes`, with those options."""
    from transzero_jax.data.tables import TableFile

    return args.classes and TableFile(args.classes, **_reading(args))


def sweep(args: Arguments) -> list[str]:
    """Run a file of trials, rank them by validation, and write a table and a plot."""
    _join_hosts(args)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # JAX's handler is for hosts that train in step
    summary = tz.sweep(args.file, args.workdir, args.config, args.overrides, args.shard, [tz.SaveOnSigterm()])
    print(json.dumps(summary.rows) if args.json else summary)
    return summary.errors


def _show_run(results: Any, args: Arguments) -> None:
    print(json.dumps(results) if args.json else results)


def evaluate(args: Arguments) -> None:
    """Score a run, an exported model or the authors' weights."""
    if not Path(args.run).is_file() and (fixed := [k for k in args.overrides if k not in ("data.root", "data.source")]):
        raise InputError(f"{fixed[0]} is fixed in a trained model. Only data.root and data.source can be changed.")
    config = tz.load_config(args.config, args.overrides) if args.config else None
    if args.overrides and not config:
        from transzero_jax.config.defaults import as_config
        from transzero_jax.runs.folder import RunFolder

        config = as_config(RunFolder(args.run).settings() | args.overrides)
    alpha = config.model.alpha if config and "model.alpha" in args.overrides else None
    _show_run(tz.evaluate(args.run, config, args.photos, _classes(args), alpha=alpha), args)


def predict(args: Arguments) -> list[str]:
    """Label photos, with the model's classes or any new table of them."""
    errors, started = [], False
    for prediction in tz.load(args.run).stream(args.images, _classes(args), args.top_k):
        if prediction.error:
            errors.append(prediction.error)
        elif args.csv:
            ranks = ["", *(f"_{rank}" for rank in range(2, len(prediction.top) + 1))]
            header = ["image", *(name + rank for rank in ranks for name in ("label", "probability")), "fits"]
            row = [prediction.image, *(cell for label, p in prediction.top for cell in (label, round(p, 6)))]
            row.append("" if prediction.fits is None else json.dumps(prediction.fits))
            write_csv(sys.stdout, [row] if started else [header, row])
            started = True
        else:
            print(prediction.to_json() if args.json else prediction)
    return errors


def add(args: Arguments) -> None:
    """Make a model with new classes, corrected cells or more photos, with no training."""
    folder = new_folder(args.workdir)
    tz.load(args.run).add(_classes(args), args.photos).save(folder)
    print(f"Wrote {args.workdir}")


def describe(args: Arguments) -> list[str]:
    """Give the probability of each attribute in each photo, and how reliable each attribute is."""
    logging.getLogger(tz.__name__).setLevel(logging.ERROR)  # unreadable photos are reported at the end
    frame = tz.load(args.run).describe(args.images).dropna()
    rows: list[Any] = [["reliability", *frame.attrs["reliability"].values()], *frame.itertuples()]
    if args.csv:
        write_csv(sys.stdout, [["image", *frame], *([name, *(round(p, 4) for p in row)] for name, *row in rows)])
    else:
        print(*(printable(f"{i}: {name}") for i, name in enumerate(frame.index, 1)), sep="\n")
        print("".join(f"{i:5}" for i in range(1, len(frame) + 1)), " reliability  attribute")
        for attribute, reliability in sorted(frame.attrs["reliability"].items(), key=lambda item: -item[1]):
            print("".join(f"{p:5.0%}" for p in frame[attribute]), f"{reliability:12.2f} ", printable(attribute))
    return frame.attrs["errors"]


def explain(args: Arguments) -> None:
    """Show what the model sees in a photo, and what decided its label."""
    output = args.output or f"{Path(args.image).stem}-explained.png"
    explanation = tz.load(args.run).explain(args.image, _classes(args), args.top_k)
    explanation.save(output)
    print(explanation, f"Picture: {output}", sep="\n")


def report(args: Arguments) -> None:
    """Write a run's report.html again."""
    from transzero_jax.report import write_report

    write_report(args.run)
    print(f"Wrote {args.run.rstrip('/')}/report.html")


def export(args: Arguments) -> list[str]:
    """Write one portable folder with the whole model."""
    errors = tz.export(args.run, args.folder, args.photos)
    print(f"Exported to {args.folder}")
    return errors


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="transzero", description=tz.__doc__)
    parser.add_argument("--version", action="version", version=tz.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Callable[[Arguments], Any]) -> argparse.ArgumentParser:
        configurable = action in (train, fit, sweep, evaluate)
        sub = commands.add_parser(action.__name__, help=action.__doc__, description=action.__doc__)
        sub.epilog = _OVERRIDES if configurable else None
        sub.set_defaults(action=action, configurable=configurable)
        sub.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="FILE",
            help="a Python file or module that registers your own method, backbone or data source",
        )
        sub.add_argument("--quiet", action="store_true", help="show no progress bars")
        if action in (train, fit, sweep):
            sub.add_argument("--workdir", metavar="DIR", help="a folder or gs:// path to write (default: under runs/)")
        elif action is not inspect:
            sub.add_argument("run", metavar="RUN", help="a run's folder, or an exported model")
        if action in (train, sweep):
            sub.add_argument("--distributed", action="store_true", help="join the hosts of a TPU pod or a Slurm job")
            sub.add_argument("--coordinator", metavar="HOST:PORT", help="or join at the first host's address, with:")
            sub.add_argument("--hosts", type=int, metavar="N", help="how many hosts there are")
            sub.add_argument("--host", type=int, metavar="I", help="which of them this is, from 0")
        if configurable:
            sub.add_argument("--json", action="store_true", help="print the scores as JSON")
        if action in (predict, explain, evaluate):
            sub.add_argument("--classes", metavar="TABLE", help="classes to use in place of the model's own")
        if action in (fit, inspect, add, predict, explain, evaluate):
            kinds = "read a column as number, flag, words, text or ignored, or as the class names (class)"
            sub.add_argument("--column", action="append", default=[], metavar="HEADING=KIND", help=kinds)
            sub.add_argument("--sheet", help="the workbook's sheet that has the table")
            sub.add_argument("--layout", help="where the table has its classes: rows, columns, or long")
        return sub

    config_help = "a file or a shipped name, and any variants: configs/cub.py:best, or cub:best"
    photos_help = "a folder or zip with a folder for each class, or with labels.csv; or tfds:NAME"
    sub = command(inspect)
    sub.add_argument("photos", metavar="PHOTOS", nargs="?", help=photos_help)
    sub.add_argument("--attributes", metavar="TABLE", help="CSV, TSV or xlsx with a row for each class")
    sub = command(train)
    sub.add_argument("--config", required=True, help=config_help)
    sub = command(fit)
    sub.add_argument("photos", metavar="PHOTOS", help=photos_help)
    sub.add_argument("--attributes", metavar="TABLE", help="CSV, TSV or xlsx with a row for each class")
    sub.add_argument("--classes", metavar="NAMES", help="without a table: a file of more class names, one a line")
    sub.add_argument("--unlabelled", metavar="DIR", help="photos of the new classes, for transductive training")
    sub.add_argument("--no-names", action="store_true", help="use the attributes, but no class name or free text")
    sub = command(add)
    sub.add_argument("--classes", metavar="TABLE", help="new classes, and corrected cells of known ones")
    sub.add_argument("--photos", metavar="DIR", help="a folder of photos for each of any classes")
    sub.add_argument("--workdir", required=True, metavar="NEW", help="a new folder for the new model")
    sub = command(describe)
    sub.add_argument("images", metavar="IMAGE", nargs="+", help="files, folders or globs")
    sub.add_argument("--csv", action="store_true", help="print CSV: a row of reliabilities, then a row a photo")
    sub = command(evaluate)
    sub.add_argument("--config", help=f"the data set to score on (default: the run's): {config_help}")
    sub.add_argument("--photos", help="score on these, with a folder for each class")
    sub = command(predict)
    sub.add_argument("images", metavar="IMAGE", nargs="+", help="files, folders or globs")
    sub.add_argument("--top-k", type=int, default=5, metavar="K", help="classes to list (default: 5)")
    forms = sub.add_mutually_exclusive_group()
    forms.add_argument("--json", action="store_true", help="print one JSON object a line")
    forms.add_argument("--csv", action="store_true", help="print CSV")
    sub = command(explain)
    sub.add_argument("image", metavar="IMAGE")
    sub.add_argument("--top-k", type=int, default=10, metavar="K", help="attributes to show (default: 10)")
    sub.add_argument("--output", metavar="FILE", help="the picture to write (default: <image>-explained.png)")
    command(report)
    sub = command(sweep)
    sub.add_argument("file", metavar="FILE", help="a Python file that defines TRIALS")
    sub.add_argument("--config", help=f"in place of the file's CONFIG: {config_help}")
    sub.add_argument("--shard", metavar="I/N", help="run only part I of N, from 0 (default: the Slurm array task's)")
    sub = command(export)
    sub.add_argument("folder", metavar="FOLDER", help="a new folder")
    sub.add_argument(
        "--photos", nargs="+", metavar="IMAGE", help="also write these photos' features and attribute scores"
    )
    return parser


def _parse(argv: Sequence[str]) -> Arguments:
    """The arguments, with each --config.KEY=VALUE or --config.KEY VALUE gathered in `overrides`."""
    words, rest, overrides = iter(argv), [], {}
    for word in words:
        if word.startswith("--config."):
            key, equals, value = word.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else next(words, "")
        else:
            rest.append(word)
    args = _parser().parse_args(rest, argparse.Namespace(overrides=overrides))
    if overrides and not args.configurable:
        raise InputError(f"{args.action.__name__} takes no --config settings. Leave them out.")
    return args


def _import(name: str) -> None:
    from transzero_jax.config.loading import run_file

    if Path(name).is_file():
        run_file(Path(name), dict)
        return
    try:
        importlib.import_module(name)
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(f"{name} is not a file, and cannot be imported ({error}). Correct --import.") from error


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Some libraries swallow a KeyboardInterrupt while they are imported, so Ctrl-C raises one until it arrives."""

    def interrupt(*_: Any) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        errors = sys.exception(), getattr(sys.exception(), "__context__", None)
        if not any(isinstance(error, KeyboardInterrupt) for error in errors):  # it is not on its way out already
            raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        if hasattr(signal, "setitimer") and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            for number in (signal.SIGALRM, signal.SIGINT):
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        try:
            yield
        finally:  # an interrupted import may also turn into another error
            if hasattr(signal, "getitimer") and signal.getitimer(signal.ITIMER_REAL)[0]:
                raise KeyboardInterrupt


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal's encoding lacks must not end the output
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger(tz.__name__)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    logging.getLogger("absl").disabled = True  # Orbax logs, at length, each error that it also raises
    warnings.filterwarnings("ignore", "Image size .* decompression bomb")  # photos have a limit of their own
    gc.set_threshold(50_000)  # importing and tracing make many objects that stay
    atexit.register(gc.freeze)  # and need not be searched at the end
    try:
        with _interruptible():
            args = _parse(sys.argv[1:] if argv is None else argv)
            if args.action is not inspect:  # which needs no JAX, and so starts at once
                tz.tune_process()
            tz.show_progress(not args.quiet)
            for name in args.imports:
                _import(name)
            errors = args.action(args) or []
    except Preempted as stop:
        print(stop, file=sys.stderr)
        return 128 + signal.SIGTERM
    except BrokenPipeError:  # as in `transzero predict ... | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except InputError as error:
        errors = [str(error)]
    except OSError as error:
        errors = [f"{error}. Check the path, its permissions and the free space."]
    except KeyboardInterrupt:
        print("Interrupted. A run goes on from its last checkpoint when you repeat the command.", file=sys.stderr)
        return 130
    for message in errors:
        print(f"error: {printable(message)}", file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
