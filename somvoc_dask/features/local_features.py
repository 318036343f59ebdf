"""Extractors that use OpenCV's keypoint detectors: SIFT, as in the paper, and ORB."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import cv2
import numpy as np

from .extractor import ExtractorProfile, ImageFeatures

_MAX_KEYPOINTS = 1000


@dataclass(frozen=True)
class SiftExtractor:
    """SIFT descriptors at detected keypoints, with an empty global descriptor."""

    profile: ClassVar[ExtractorProfile] = ExtractorProfile(
        # Larger images are also reduced to this area, since SIFT needs 225 MB per megapixel.
        input_side=512,
        seconds_per_image=0.03,
        sample_image_count=1024,
        words=1024,
        pyramid=0,
        power=1 / 2,
        words_per_descriptor=1,
    )

    @property
    def cache_key(self) -> str:
        return "sift/1"

    def extract_batch(self, images: Sequence[np.ndarray]) -> list[ImageFeatures]:
        return [self.extract_image(pixels) for pixels in images]

    def extract_image(self, pixels: np.ndarray) -> ImageFeatures:
        """Extract the features of one uint8 RGB image of shape (height, width, 3)."""
        grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        if (scale := self.profile.input_side / grey.size**0.5) < 1:
            size = [max(1, round(length * scale)) for length in grey.shape[::-1]]
            grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
        detections, descriptors = self._detect_keypoints(grey)
        keypoints = np.array(
            [(*point.pt, 1, point.size, point.angle, point.response) for point in detections]
        ).reshape(-1, 6)
        # Sort by descending response: OpenCV's order varies, and it can exceed the limit.
        order = np.lexsort((*keypoints.T[:5], -keypoints[:, 5]))[:_MAX_KEYPOINTS]
        keypoints[:, :2] += 0.5
        keypoints /= [grey.shape[1], grey.shape[0], 1, grey.size**0.5, 1, 1]
        return ImageFeatures(
            keypoints[order].astype(np.float16), descriptors[order], np.empty(0, np.float16)
        )

    def _detect_keypoints(self, grey: np.ndarray) -> tuple[Sequence[cv2.KeyPoint], np.ndarray]:
        keypoints, descriptors = cv2.SIFT.create(_MAX_KEYPOINTS).detectAndCompute(grey, None)
        if not keypoints:
            return keypoints, np.empty((0, 128), np.uint8)
        return keypoints, descriptors.astype(np.uint8)


@dataclass(frozen=True)
class OrbExtractor(SiftExtractor):
    """ORB descriptors with one bit per byte, so that squared distance equals Hamming distance."""

    profile: ClassVar[ExtractorProfile] = replace(
        SiftExtractor.profile, seconds_per_image=0.01, sample_image_count=512
    )

    @property
    def cache_key(self) -> str:
        return "orb/1"

    def _detect_keypoints(self, grey: np.ndarray) -> tuple[Sequence[cv2.KeyPoint], np.ndarray]:
        detector = cv2.ORB.create(_MAX_KEYPOINTS // 2, edgeThreshold=19)
        # ORB's image pyramid fails if a side is reduced to zero pixels.
        padded = np.pad(grey, 4 * (min(grey.shape) < 8))
        keypoints, descriptors = detector.detectAndCompute(padded, None)
        packed = np.asarray(descriptors, np.uint8) if keypoints else np.empty((0, 32), np.uint8)
        return keypoints, np.unpackbits(packed, axis=1)
