"""Extract OpenCV's ORB features: a template for any extractor of your own.

    OPENCV_NORM=hamming colmap-plugins run photos workspace \\
        --plugin hooks/opencv_extractor.py --plugin hooks/opencv_matcher.py

ORB's descriptors are bits, so they need the Hamming distance of opencv_matcher.py.
"""

import cv2
import numpy as np

import colmap_plugins as cp


@cp.hookimpl
def extract_features(pixels, mask, options):
    keypoints, descriptors = cv2.ORB_create(options.max_num_features).detectAndCompute(pixels(), mask)
    # COLMAP puts the first pixel's centre at 0.5, 0.5, and wants a radius and an angle in radians.
    rows = [(k.pt[0] + 0.5, k.pt[1] + 0.5, k.size / 2, np.radians(k.angle)) for k in keypoints]
    return rows, descriptors
