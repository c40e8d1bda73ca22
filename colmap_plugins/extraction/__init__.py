"""From a photo's pixels to its keypoints and descriptors."""
