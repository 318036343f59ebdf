"""Splitting a connected component of candidate pairs into groups, each verified on its best."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..errors import BadImageError, SomvocError
from ..images.decoder_pool import decode_in_subprocess
from ..io.file_reading import (
    FileContent,
    FileReference,
    compute_digest,
    iterate_file_contents,
    read_file_bytes,
)
from .alignment import Box, Raster, invert_box
from .file_encoding import read_encoding
from .ranking import Copy, compare_detail
from .verification import match_images

# The `side` that is passed to the decoder, to verify and to rank.
_VERIFICATION_SIDE, _RANKING_SIDE = 1400, 4096
_MAX_CACHED_PIXELS = 48_000_000
_MAX_PREFETCHED_BYTES = 128 << 20
# The maximum number of times that a group is rebuilt around a better copy.
_MAX_BEST_CHANGES = 3


@dataclass(frozen=True)
class Component:
    """Images that candidate pairs connect, in the order that breaks ties: the preferred first."""

    # Identifies the images and the pairs, so that a result can be reused.
    token: int
    rows: list[int]
    # For each image, files that hold it and their digests. A digest of None accepts any content.
    files: list[list[tuple[FileReference, bytes | None]]]
    # Indices into `rows`.
    pairs: list[tuple[int, int]]


@dataclass(frozen=True)
class Member:
    row: int
    best_row: int
    # The component's token, or 0 if one of its files was unavailable.
    token: int
    digest: bytes


class _UnavailableError(Exception):
    """No file of an image has the content that the run recorded."""


def group_components(components: Sequence[Component]) -> list[Member]:
    """Return the images of `components`, group after group, the best of each first."""
    contents = _prefetch_files(
        [files[0][0] for component in components for files in component.files]
    )
    return [
        member
        for component in components
        for member in _Grouper(component, contents).build_members()
    ]


def _prefetch_files(files: list[FileReference]) -> dict[FileReference, FileContent]:
    """Read in batches: a compressed archive is then streamed once, and requests are concurrent."""
    # The size of a file that is named beside a vector is unknown, and recorded as 0.
    files = sorted(file for file in files if file.size)
    count = np.searchsorted(np.cumsum([file.size for file in files]), _MAX_PREFETCHED_BYTES)
    with suppress(SomvocError, OSError):
        return dict(zip(files[:count], iterate_file_contents(files[:count]), strict=True))
    return {}


class _Grouper:
    """Groups one component, with a comparison count that is linear in its candidate pairs."""

    def __init__(self, component: Component, contents: dict[FileReference, FileContent]) -> None:
        self._component, self._contents = component, contents
        self._neighbours: dict[int, list[int]] = defaultdict(list)
        for first, second in component.pairs:
            self._neighbours[first].append(second)
            self._neighbours[second].append(first)
        self._ungrouped = set(range(len(component.rows)))
        self._unavailable: set[int] = set()
        self._digests: dict[int, bytes] = {}
        self._pixel_counts: dict[int, int] = {}
        self._cache: dict[tuple[int, int], Copy] = {}
        self._boxes: dict[tuple[int, int], Box | None] = {}
        self._preferences: dict[tuple[int, int], float] = {}

    def build_members(self) -> list[Member]:
        groups = []
        for seed in self._iterate_seeds():
            # An image that matches none of its neighbours can still match a later group's best.
            while seed in self._ungrouped and len(group := self._build_group(seed)) > 1:
                groups.append(group)
                self._ungrouped.difference_update(group)
        groups += [[index] for index in sorted(self._ungrouped)]
        rows, token = self._component.rows, 0 if self._unavailable else self._component.token
        return [
            Member(rows[index], rows[group[0]], token, self._digests.get(index, bytes(16)))
            for group in groups
            for index in group
        ]

    def _iterate_seeds(self) -> Iterator[int]:
        """Breadth first, so that an image is usually still cached when it is needed again."""
        queue, visited = deque([0]), {0}
        while queue:
            yield (index := queue.popleft())
            unvisited = sorted(set(self._neighbours[index]) - visited)
            visited.update(unvisited)
            queue.extend(unvisited)

    def _build_group(self, best: int) -> list[int]:
        copies = self._collect_copies(best)
        for _ in range(_MAX_BEST_CHANGES):
            new_best = best
            for index in copies:
                if self._is_better(index, new_best):
                    new_best = index
            if new_best == best:
                break
            best, copies = new_best, self._collect_copies(new_best)
        return [best, *copies]

    def _collect_copies(self, best: int) -> list[int]:
        """Follow candidate pairs from `best`, comparing each image with `best` itself."""
        copies, queue, visited = [], deque([best]), {best}
        while queue:
            for index in self._neighbours[queue.popleft()]:
                if index in self._ungrouped and index not in visited:
                    visited.add(index)
                    if self._match_pair(best, index) is not None:
                        copies.append(index)
                        queue.append(index)
        return sorted(copies)

    def _match_pair(self, first: int, second: int) -> Box | None:
        if first > second:
            box = self._match_pair(second, first)
            return None if box is None else invert_box(box)
        if (first, second) not in self._boxes:
            try:
                rasters = [self._load_copy(i, _VERIFICATION_SIDE).raster for i in (first, second)]
                self._boxes[first, second] = match_images(*rasters)
            except _UnavailableError:
                self._boxes[first, second] = None
        return self._boxes[first, second]

    def _is_better(self, challenger: int, best: int) -> bool:
        pair = min(challenger, best), max(challenger, best)
        if (box := self._match_pair(*pair)) is None:
            return False
        if pair not in self._preferences:
            try:
                first, second = map(self._load_full_resolution, pair)
            except _UnavailableError:
                self._boxes[pair] = None
                return False
            self._preferences[pair] = compare_detail(first, second, box)
        return (self._preferences[pair] >= 0) == (challenger < best)

    def _load_full_resolution(self, index: int) -> Copy:
        copy = self._load_copy(index, _VERIFICATION_SIDE)
        is_reduced = math.prod(copy.raster.image.size) < self._pixel_counts[index]
        return self._load_copy(index, _RANKING_SIDE) if is_reduced else copy

    def _load_copy(self, index: int, side: int) -> Copy:
        cache = self._cache
        cache[index, side] = copy = cache.pop((index, side), None) or self._decode_copy(index, side)
        pixel_count = sum(math.prod(cached.raster.image.size) for cached in cache.values())
        while len(cache) > 256 or (pixel_count > _MAX_CACHED_PIXELS and len(cache) > 4):
            pixel_count -= math.prod(cache.pop(next(iter(cache))).raster.image.size)
        return copy

    def _decode_copy(self, index: int, side: int) -> Copy:
        files = [] if index in self._unavailable else self._component.files[index]
        for file, expected_digest in files:
            try:
                content = self._contents.get(file) or read_file_bytes(file)
                if isinstance(content, BadImageError):
                    continue
                digest = compute_digest(content).tobytes()
                if expected_digest not in (None, digest):
                    continue
                decoded = decode_in_subprocess(content, side)
            except BadImageError, SomvocError, OSError:
                continue
            self._digests[index], self._pixel_counts[index] = digest, decoded.pixel_count
            return Copy(
                Raster(Image.fromarray(decoded.pixels), decoded.nodata_mask), read_encoding(content)
            )
        self._unavailable.add(index)
        raise _UnavailableError
