"""The stored name and type of every table and array. docs/store.md is generated from these."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike

FORMAT_VERSION = 1


class TableKind(StrEnum):
    """The prefix of a table's key. The values are part of the format."""

    FILE_TABLE = "index"
    ALIASES = "aliases"
    EXTRACTION = "extract"
    CODEBOOK = "codebook"
    ENCODING = "encode"
    CATALOGUE = "catalogue"
    PROJECTION = "projection"
    EMBEDDINGS = "embed"
    CELL_SOM = "cells"
    CELL_ASSIGNMENTS = "homes"
    SORTED_EMBEDDINGS = "vectors"
    POINT_LAYOUT = "layout"
    NEIGHBOURS = "neighbours"
    FIRST_SMOOTHING = "smooth1"
    SECOND_SMOOTHING = "smooth2"
    CATEGORY_SOM = "map"
    BMUS = "units"
    DENDROGRAM = "tree"
    INSERTION = "added"
    EDIT = "edit"
    RESULT = "result"
    DUPLICATES = "copies"


class Array(StrEnum):
    """The name of an array in a table. The values are part of the format."""

    SOURCE_INDEX = "source"
    FILE_NAME = "name"
    FILE_SIZE = "size"
    VERSION_TAG = "time"
    ARCHIVE_OFFSET = "offset"
    CHANGE_TIME = "change_time"
    REVISED_DIGEST = "file_digest"
    IS_LIVE = "live"
    SHARD_ROW = "shard_row"
    SHARD_SIZE = "shard_size"
    SHARD_TOKEN = "shard_token"
    DIGEST = "digest"
    SKIP_REASON = "problem"
    SKIP_CODE = "skip_code"
    PIXEL_COUNT = "pixels"
    PIXEL_CHECKSUM = "pixel_checksum"
    UNREAD_PAGE_COUNT = "unread_pages"
    ALIAS = "alias"
    IS_FEATURELESS = "featureless"
    KEYPOINT_COUNT = "keypoint_count"
    KEYPOINT = "keypoint"
    DESCRIPTOR = "descriptor"
    GLOBAL_DESCRIPTOR = "summary"
    HISTOGRAM_ROOT = "histogram_root"
    THUMBNAIL_SIZE = "thumbnail_size"
    THUMBNAIL = "thumbnail"
    SOM_WEIGHTS = "weights"
    PCA_MEAN = "mean"
    PCA_AXES = "axes"
    MEAN_SIMILARITY = "mean_similarity"
    IS_HOMOGENEOUS = "homogeneous"
    EMBEDDING = "vector"
    STAGED_EMBEDDING = "staged"
    POINT_ROW = "point_row"
    CELL_SIZE = "cell_size"
    NEIGHBOUR = "neighbour"
    SIMILARITY = "similarity"
    KTH_SIMILARITY = "reach"
    BMU = "point_unit"
    BMU_SIMILARITY = "fit"
    MERGE = "merge"
    MERGE_HEIGHT = "height"
    MERGE_SIZE = "smaller"
    CUT_COUNT = "cut_count"
    CUT_SCORE = "cut_score"
    INFERRED_COUNT = "inferred_count"
    CANDIDATE_PAIR = "copy"
    CANDIDATE_ROW = "candidate_row"
    BEST_ROW = "best_row"
    CANDIDATE_TOKEN = "candidate_token"
    CANDIDATE_DIGEST = "candidate_digest"
    EDITED_IDENTITY = "content"
    IMAGE_ROW = "row"
    PATH = "path"
    UNIT = "unit"
    CATEGORY = "category"
    CATEGORY_NAME = "category_name"
    UNEDITED_CATEGORY = "unedited"
    TYPICALITY = "typicality"
    CONFIDENCE = "confidence"
    CENTRALITY = "centrality"
    IS_OUTLIER = "outlier"


@dataclass(frozen=True)
class Variable:
    dimensions: tuple[str, ...]
    dtype: str
    description: str
    # None stores the array as one chunk.
    chunk_row_count: int | None
    is_compressed: bool
    fill_value: int | None


def _declare_variable(
    dimensions: str,
    dtype: str,
    description: str,
    *,
    chunk_row_count: int | None = None,
    is_compressed: bool = True,
    fill_value: int | None = None,
) -> Variable:
    names = tuple(dimensions.split())
    return Variable(names, dtype, description, chunk_row_count, is_compressed, fill_value)


VARIABLES = {
    # The files
    Array.SOURCE_INDEX: _declare_variable(
        "row", "int32", "Index of the file's source.", chunk_row_count=16384
    ),
    Array.FILE_NAME: _declare_variable(
        "row", "str", "Path within the source.", chunk_row_count=16384
    ),
    Array.FILE_SIZE: _declare_variable(
        "row", "int64", "Size of the file in bytes.", chunk_row_count=16384
    ),
    Array.VERSION_TAG: _declare_variable(
        "row", "int64", "Changes with the file: its time in ns, or a tag.", chunk_row_count=16384
    ),
    Array.ARCHIVE_OFFSET: _declare_variable(
        "row",
        "int64",
        "Its start in a tar; -1 if loose, -2 in a zip, below that unreadable.",
        chunk_row_count=16384,
    ),
    Array.CHANGE_TIME: _declare_variable(
        "row", "int64", "The inode's change time in ns; 0 if unknown."
    ),
    Array.REVISED_DIGEST: _declare_variable(
        "row half", "uint64", "Digest of a file whose metadata alone has changed; otherwise 0."
    ),
    Array.IS_LIVE: _declare_variable("row", "bool", "False once the file is deleted or replaced."),
    Array.SHARD_ROW: _declare_variable(
        "member", "int64", "Rows, in the order of their shards.", chunk_row_count=65536
    ),
    Array.SHARD_SIZE: _declare_variable("shard", "int64", "Rows in each shard."),
    Array.SHARD_TOKEN: _declare_variable("shard", "str", "Fingerprint of the shard's files."),
    Array.DIGEST: _declare_variable(
        "row half", "uint64", "128 bits of the SHA-256 of the file's content."
    ),
    Array.SKIP_REASON: _declare_variable(
        "row", "str", "Why the file was skipped; empty if it was read."
    ),
    Array.SKIP_CODE: _declare_variable(
        "row",
        "int8",
        "The class of that reason: 0 if the file was read, 2 if the next run retries it.",
    ),
    Array.PIXEL_COUNT: _declare_variable("row", "int64", "The image's width times its height."),
    Array.PIXEL_CHECKSUM: _declare_variable(
        "row", "uint32", "CRC-32 of the decoded pixels; 0 if unknown."
    ),
    Array.UNREAD_PAGE_COUNT: _declare_variable(
        "row", "int32", "Pages of a TIFF after the one that was read."
    ),
    Array.ALIAS: _declare_variable(
        "pair side half", "uint64", "A file's digest, and its image's identity."
    ),
    Array.IS_FEATURELESS: _declare_variable(
        "row", "bool", "Whether the image was read and had no keypoint."
    ),
    # The features
    Array.KEYPOINT_COUNT: _declare_variable("image", "int32", "Keypoints of each image."),
    Array.KEYPOINT: _declare_variable(
        "keypoint field",
        "float16",
        "x and y from 0 to 1, weight; for SIFT and ORB also size, angle, response.",
    ),
    Array.DESCRIPTOR: _declare_variable(
        "keypoint component", "uint8", "Local descriptors.", is_compressed=False
    ),
    Array.GLOBAL_DESCRIPTOR: _declare_variable(
        "image summary_component", "float32", "The global descriptor."
    ),
    Array.HISTOGRAM_ROOT: _declare_variable(
        "image bin", "uint8", "Root of the word histogram, scaled to a largest value of 255."
    ),
    Array.THUMBNAIL_SIZE: _declare_variable("image", "int32", "Bytes of each thumbnail."),
    Array.THUMBNAIL: _declare_variable(
        "byte", "uint8", "JPEG thumbnails, concatenated.", is_compressed=False
    ),
    # The fit
    Array.SOM_WEIGHTS: _declare_variable(
        "map_row map_column component", "float32", "The units of a SOM.", is_compressed=False
    ),
    Array.PCA_MEAN: _declare_variable("feature", "float32", "Subtracted before projecting."),
    Array.PCA_AXES: _declare_variable(
        "feature component",
        "float32",
        "From features to vectors: the PCA, then the learned metric.",
        is_compressed=False,
    ),
    Array.MEAN_SIMILARITY: _declare_variable(
        "fit", "float32", "Mean cosine between the images' features; 1/3 in a run on vectors."
    ),
    Array.IS_HOMOGENEOUS: _declare_variable(
        "fit", "bool", "Whether the features seem to be of one class."
    ),
    Array.EMBEDDING: _declare_variable(
        "point component",
        "float16",
        "Unit vectors of images.",
        chunk_row_count=4096,
        is_compressed=False,
    ),
    Array.STAGED_EMBEDDING: _declare_variable(
        "point component",
        "float16",
        "A block's vectors, by cell.",
        chunk_row_count=512,
        is_compressed=False,
    ),
    Array.POINT_ROW: _declare_variable(
        "point", "int64", "The row of each vector, in the order of the cells."
    ),
    Array.CELL_SIZE: _declare_variable(
        "cell", "int64", "Vectors in each cell of the neighbour index."
    ),
    Array.NEIGHBOUR: _declare_variable(
        "point rank", "int32", "The nearest other vectors, nearest first."
    ),
    Array.SIMILARITY: _declare_variable(
        "point rank", "float16", "Cosine similarity to each neighbour."
    ),
    Array.KTH_SIMILARITY: _declare_variable(
        "point", "float16", "Cosine similarity to the last neighbour."
    ),
    Array.BMU: _declare_variable("point", "int32", "Each vector's best-matching unit."),
    Array.BMU_SIMILARITY: _declare_variable(
        "point", "float32", "Cosine similarity of each raw vector to its unit."
    ),
    Array.MERGE: _declare_variable(
        "step side", "int32", "A unit of each of the two groups that a step joins."
    ),
    Array.MERGE_HEIGHT: _declare_variable("step", "float32", "The cost of each step."),
    Array.MERGE_SIZE: _declare_variable(
        "step", "int64", "Points in a step's smaller group. Only in trees of method 1."
    ),
    Array.CUT_COUNT: _declare_variable(
        "cut", "int32", "Categories in each scored cut of the tree."
    ),
    Array.CUT_SCORE: _declare_variable("cut", "float32", "The cut's score; higher is better."),
    Array.INFERRED_COUNT: _declare_variable("fit", "int32", "The count of `--categories auto`."),
    Array.CANDIDATE_PAIR: _declare_variable(
        "pair side", "int64", "Two points whose thumbnails match."
    ),
    Array.CANDIDATE_ROW: _declare_variable(
        "candidate", "int64", "A candidate duplicate, group after group."
    ),
    Array.BEST_ROW: _declare_variable(
        "candidate", "int64", "The best copy of it, which may be itself."
    ),
    Array.CANDIDATE_TOKEN: _declare_variable(
        "candidate", "int64", "Fingerprint of the compared set; 0 if a file was unavailable."
    ),
    Array.CANDIDATE_DIGEST: _declare_variable(
        "candidate half", "uint64", "Digest of the file that was read."
    ),
    Array.EDITED_IDENTITY: _declare_variable(
        "member", "uint64", "First halves of the digests that an edit names."
    ),
    # The result
    Array.IMAGE_ROW: _declare_variable(
        "image", "int64", "The image's row: an id that is never reused."
    ),
    Array.PATH: _declare_variable("image", "str", "Absolute path or URL.", chunk_row_count=65536),
    Array.UNIT: _declare_variable(
        "image", "int32", "The best-matching unit, in row-major order.", fill_value=-1
    ),
    Array.CATEGORY: _declare_variable("image", "int32", "The image's category.", fill_value=-1),
    Array.CATEGORY_NAME: _declare_variable(
        "image", "str", "Its category's name, if any.", chunk_row_count=65536
    ),
    Array.UNEDITED_CATEGORY: _declare_variable(
        "image", "int32", "The image's category before any edit."
    ),
    Array.TYPICALITY: _declare_variable(
        "image", "float32", "From near 0 to 1, its category's most typical."
    ),
    Array.CONFIDENCE: _declare_variable(
        "image", "float32", "From 0 to 1; low where a mistake is likely."
    ),
    Array.CENTRALITY: _declare_variable(
        "image", "float16", "Cosine from its unit to its category's centre."
    ),
    Array.IS_OUTLIER: _declare_variable(
        "image", "bool", "Whether it is unusually far from all other images."
    ),
}

# The columns of an export, which plain xarray finds at the store's root, and their declarations.
EXPORT_COLUMNS = {
    "path": Array.PATH,
    "category": Array.CATEGORY,
    "name": Array.CATEGORY_NAME,
    "confidence": Array.CONFIDENCE,
    "typicality": Array.TYPICALITY,
    "outlier": Array.IS_OUTLIER,
    "unit": Array.UNIT,
}


def cast_to_stored_type(array: Array, values: ArrayLike) -> np.ndarray:
    dtype = VARIABLES[array].dtype
    return np.asarray(values, np.dtypes.StringDType() if dtype == "str" else dtype)


def format_markdown_table() -> str:
    rows = (
        f"| `{array}` | {', '.join(variable.dimensions)} | {variable.dtype} "
        f"| {variable.description} |\n"
        for array, variable in VARIABLES.items()
    )
    return "| array | dimensions | type | meaning |\n|---|---|---|---|\n" + "".join(rows)
