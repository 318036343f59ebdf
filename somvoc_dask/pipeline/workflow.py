"""The method: from local descriptors, through two self-organising maps, to categories."""

from ..execution.executor import TaskExecutor
from ..storage.manifest import Manifest
from ..storage.result import Result
from .inputs.input_format import IndexedInput
from .stage_outputs import assemble_fit
from .stages.agglomeration import agglomerate_units
from .stages.category_assignment import assign_categories, check_category_count
from .stages.category_som import train_category_som
from .stages.codebook_training import train_codebook
from .stages.duplicate_detection import detect_duplicates
from .stages.graph_smoothing import smooth_embeddings
from .stages.neighbour_search import build_neighbour_graph
from .stages.projection import compute_embeddings


def run_workflow(executor: TaskExecutor, data: IndexedInput, previous: Result | None) -> Result:
    """Categorise `data`. Each stage stores its output, and skips what is stored already.

    The categories keep the numbers that they had in `previous`, where they can.
    """
    inputs, settings = data.inputs, data.inputs.settings

    # The first SOM turns local descriptors into visual words, and each image into a histogram.
    descriptors = data.extract_descriptors(executor)
    codebook = train_codebook(executor, descriptors, settings)
    images = data.encode_histograms(executor, descriptors, codebook)
    check_category_count(settings, len(images.catalogue.distinct_rows), "different image")

    # PCA and a learned metric reduce each image to an embedding, which is averaged with its
    # neighbours.
    embeddings = compute_embeddings(executor, images, settings)
    graph = build_neighbour_graph(executor, embeddings, settings)
    smoothed = smooth_embeddings(executor, graph, settings)

    # The second SOM quantises the embeddings, and its units are merged into a dendrogram.
    som = train_category_som(executor, graph, smoothed, settings)
    dendrogram_key = agglomerate_units(executor, embeddings, graph, smoothed, som)
    fit = assemble_fit(embeddings, graph, smoothed, som, dendrogram_key)

    # A cut of the dendrogram gives the categories, on which the user's edits are replayed.
    result_key = assign_categories(images, fit, inputs, previous)
    duplicates = detect_duplicates(executor, images, fit, inputs, previous)
    manifest = Manifest(inputs, images.catalogue.keys, fit.keys, result_key, duplicates)
    return Result(executor.store, manifest, images.catalogue)
