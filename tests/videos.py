"""Writing small clips."""

import av


def encode(path, pictures, codec="libx264", pixels="yuv420p", **options):
    with av.open(path, "w", container_options=options) as container:
        height, width = pictures[0].shape[:2]
        stream = container.add_stream(codec, 10, width=width, height=height, pix_fmt=pixels)
        for picture in pictures:
            frame = av.VideoFrame.from_ndarray(picture.copy(), "gray" if picture.ndim == 2 else "bgr24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
