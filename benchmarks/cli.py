"""The entry point, which imports only the benchmark that is selected.

A benchmark is a module with two functions: `add_arguments(parser)`, and `run_benchmark(arguments)`,
which yields tables and lines of text. Its tables are module-level `reporting.Table` constants.
"""

import multiprocessing
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from contextlib import closing
from importlib import import_module
from types import ModuleType

from .reporting import report_results

PROGRAM = "python -m benchmarks"
# The summary of each benchmark, by subpackage and name. Its module is the name with underscores.
BENCHMARKS = {
    "quality": {
        "accuracy": "the default's categories against k-means, UMAP and EVoC",
        "dense-accuracy": "the categories of `dense`",
        "ablation": "the accuracy that each stage adds",
        "confidence": "how well low confidence predicts errors",
        "duplicates": "duplicate detection, and category numbers after a refit",
        "dinov2-precision": "our DINOv2 graph against float32 and transformers",
        "paper": "the paper's Table 1 and Figures 2 and 3",
    },
    "speed": {
        "default-speed": "`somvoc run` against DINOv2 with UMAP",
        "dense-speed": "`dense` against SIFT with k-means",
        "commands": "the time and memory of every command",
        "large-photos": "12-megapixel JPEGs against decoding alone",
    },
    "som": {
        "som-speed": "`sv.SOM` against other libraries",
        "som-scale": "`sv.SOM` on ten million rows in Zarr",
    },
    "scale": {
        "scaling": "time by stage over images, classes and workers",
        "object-store": "reading from S3 against reading from disk",
        "fault-injection": "killing a worker, the client or the scheduler",
        "extrapolation": "a cost model of 100 million images",
    },
}
SUBPACKAGE_BY_NAME = {name: subject for subject, names in BENCHMARKS.items() for name in names}


def import_benchmark(name: str) -> ModuleType:
    """Import the module of the benchmark `name`."""
    return import_module(f".{SUBPACKAGE_BY_NAME[name]}.{name.replace('-', '_')}", __package__)


def build_name_parser() -> ArgumentParser:
    """Build the parser of the first argument, whose help lists the benchmarks."""
    sections = (
        "\n".join([f"{subject}:", *(f"  {name:18}{text}" for name, text in summaries.items())])
        for subject, summaries in BENCHMARKS.items()
    )
    parser = ArgumentParser(
        prog=PROGRAM,
        usage="%(prog)s NAME [arguments]",
        description="Run a benchmark and print its tables. `NAME --help` lists its arguments.",
        epilog="\n\n".join(sections),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", metavar="NAME", choices=SUBPACKAGE_BY_NAME, help="listed below")
    return parser


def build_benchmark_parser(name: str, benchmark: ModuleType) -> ArgumentParser:
    """Build the parser of the arguments that follow `name`."""
    parser = ArgumentParser(
        prog=f"{PROGRAM} {name}",
        description=benchmark.__doc__,
        formatter_class=RawDescriptionHelpFormatter,
    )
    benchmark.add_arguments(parser)
    parser.add_argument("--write", action="store_true", help="replace its tables in docs/")
    return parser


def main(command_line: Sequence[str] | None = None) -> None:
    """Run the benchmark that `command_line` names. The default is this process's arguments."""
    command_line = sys.argv[1:] if command_line is None else command_line
    name = build_name_parser().parse_args(command_line[:1]).name
    benchmark = import_benchmark(name)
    arguments = build_benchmark_parser(name, benchmark).parse_args(command_line[1:])
    # Otherwise a timed `Pool.map` would include each process's import of the benchmark.
    multiprocessing.set_forkserver_preload([benchmark.__name__])
    with closing(benchmark.run_benchmark(arguments)) as results:
        report_results(results, write=arguments.write)
