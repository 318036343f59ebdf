"""Score the peers on our class tokens. Their clusters are cached beside the features."""

import hashlib
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from somvoc_dask.clustering.metrics import compute_scores

from ..internals import extract_class_tokens
from .accuracy_suite import SEEDS, Collection
from .datasets import get_labels
from .peer_scripts import build_peer_command


def score_peers(
    collections: Sequence[Collection], python: str, cache_directory: Path
) -> dict[str, dict[str, float]]:
    """Return the mean accuracy over SEEDS, by the collection's name and then the peer's."""
    directory, jobs = cache_directory / "peers", {}
    directory.mkdir(parents=True, exist_ok=True)
    for collection in collections:
        paths = collection.list_paths()
        tokens, class_count = extract_class_tokens(paths), len(set(get_labels(paths)))
        stem = f"{directory / hashlib.sha256(tokens).hexdigest()}-{class_count}"
        np.save(stem, tokens)
        jobs[collection.name] = [
            {"tokens": f"{stem}.npy", "count": class_count, "seed": s, "output": f"{stem}-{s}.npz"}
            for s in SEEDS
        ]
    # One process runs every job, because UMAP and EVoC take a minute to compile.
    if missing := [
        job for each in jobs.values() for job in each if not Path(job["output"]).exists()
    ]:
        (jobs_file := directory / "jobs.json").write_text(json.dumps(missing))
        subprocess.run(build_peer_command(python, "token_clustering", jobs_file), check=True)
    return {
        collection.name: _score_outputs(collection, [j["output"] for j in jobs[collection.name]])
        for collection in collections
    }


def _score_outputs(collection: Collection, output_files: list[str]) -> dict[str, float]:
    labels = get_labels(collection.list_paths())
    outputs = [dict(np.load(file)) for file in output_files]
    return {
        peer: np.mean([compute_scores(labels, output[peer])["accuracy"] for output in outputs])
        for peer in outputs[0]
    }
