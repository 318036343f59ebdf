"""The command line's grammar. It imports nothing heavy, so that the help is immediate."""

from argparse import ArgumentParser, BooleanOptionalAction

from .. import __version__
from ..settings import OPTION_SPECS, PRESETS

_OUTPUT_HELP = "the directory to keep the run in"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="somvoc", description="Sort unlabelled images into categories.")
    parser.add_argument("--version", action="version", version=f"somvoc-dask {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, takes_run: bool = True) -> ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=description)
        command.add_argument("--verbose", action="store_true", help="log details to standard error")
        if takes_run:
            command.add_argument("run", metavar="RUN", help="the directory that `somvoc run` wrote")
        return command

    demo = add_command("demo", "generate a small collection and categorise it", takes_run=False)
    demo.add_argument("-o", "--output", metavar="RUN", default="demo.somvoc", help=_OUTPUT_HELP)

    run = add_command("run", "categorise images, or resume or update a run", takes_run=False)
    run.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="*",
        help="directories, archives, lists of paths or URLs of those; or an array of vectors",
    )
    run.add_argument("--paths", metavar="FILE", help="for vectors: a list of their images")
    run.add_argument("-o", "--output", metavar="RUN", required=True, help=_OUTPUT_HELP)
    method = run.add_argument_group("method", "0 turns a step off")
    for name, spec in OPTION_SPECS.items():
        group, flag = method if spec.is_advanced else run, f"--{name.replace('_', '-')}"
        if spec.metavar:
            group.add_argument(flag, metavar=spec.metavar, help=spec.help)
        else:
            group.add_argument(flag, action=BooleanOptionalAction, help=spec.help)
    run.add_argument(
        "--preset", choices=PRESETS, help="the paper's settings, under any others given"
    )
    _add_cluster_options(run)
    run.add_argument("--plan", action="store_true", help="only estimate time, memory and size")
    run.add_argument("--fresh", action="store_true", help="start again, with default options")
    run.add_argument(
        "--repair", action="store_true", help="check the store, rebuild what is damaged"
    )

    run.add_argument(
        "--allow-missing",
        action="store_true",
        help="accept that a directory, or over a tenth of the images, was deleted",
    )

    info = add_command("info", "show what a run found and what it skipped")
    evaluate = add_command("evaluate", "score the categories against labels")
    evaluate.add_argument(
        "--labels", metavar="FILE", help="path,label table (default: directories)"
    )
    evaluate.add_argument(
        "--unseen", metavar="SOURCE", nargs="+", help="also give class accuracy on these images"
    )
    _add_cluster_options(evaluate)
    for command in (info, evaluate):
        command.add_argument("--json", action="store_true", help="print JSON")

    export = add_command("export", "write each image's category")
    formats = export.add_mutually_exclusive_group(required=True)
    formats.add_argument("--csv", metavar="FILE", help="- for standard output")
    formats.add_argument("--parquet", metavar="FILE")
    formats.add_argument("--folders", metavar="DIR", help="copies, in one directory per category")
    export.add_argument("--links", action="store_true", help="with --folders: links, not copies")

    report = add_command("report", "write the page that shows the collection")
    report.add_argument("--open", action="store_true", help="open it in the browser")
    report.add_argument("--to", metavar="DIR", help="make a copy to send to someone")
    report.add_argument("--labels", metavar="FILE", help="path,label table to score against")

    predict = add_command("predict", "give the categories of other images, and change nothing")
    add = add_command("add", "assign new images to the existing categories")
    for command in (predict, add):
        command.add_argument("sources", metavar="SOURCE", nargs="+", help="images or directories")
        _add_cluster_options(command)
    similar = add_command("similar", "list the images nearest to one")
    similar.add_argument("image", metavar="IMAGE", help="in or outside the collection")
    similar.add_argument("--count", metavar="N", default=20, help="how many (default: 20)")
    duplicates = add_command("duplicates", "list groups of duplicates, the best first")
    for command in (predict, similar, duplicates):
        command.add_argument(
            "--csv", metavar="FILE", default="-", help="(default: standard output)"
        )
    _add_edit_commands(
        add_command("edit", "correct the categories; a CATEGORY is a number or a name")
    )
    return parser


def _add_edit_commands(parser: ArgumentParser) -> None:
    edits = parser.add_subparsers(dest="edit", required=True, metavar="EDIT")
    rename = edits.add_parser("rename", help="give a category a name")
    rename.add_argument("category", metavar="CATEGORY")
    rename.add_argument("name", metavar="NAME")
    merge = edits.add_parser("merge", help="join categories into the first")
    merge.add_argument("categories", metavar="CATEGORY", nargs="+")
    split = edits.add_parser("split", help="divide a category where the tree does")
    split.add_argument("category", metavar="CATEGORY")
    split.add_argument("--into", metavar="N", default=2, help="how many parts (default: 2)")
    move = edits.add_parser("move", help="put images in another category")
    move.add_argument("images", metavar="IMAGE", nargs="+")
    target = move.add_mutually_exclusive_group(required=True)
    target.add_argument("--to", metavar="CATEGORY")
    target.add_argument("--new", action="store_true", help="make a category of them")
    name = edits.add_parser("name", help="name categories after a few labelled images")
    name.add_argument("examples", metavar="FILE", help="path,label table")
    apply = edits.add_parser("apply", help="make the edits that were saved from the report")
    apply.add_argument("file", metavar="FILE")
    edits.add_parser("undo", help="take back the last edit")
    edits.add_parser("redo", help="make the last undone edit again")


def _add_cluster_options(parser: ArgumentParser) -> None:
    placement = parser.add_mutually_exclusive_group()
    placement.add_argument(
        "--workers", metavar="N", help="worker processes (default: one per core)"
    )
    placement.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask scheduler")
