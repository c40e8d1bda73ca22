"""From a folder of photos to sparse models: pycolmap extracts and maps, and our pipeline matches."""
