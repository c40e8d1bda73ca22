"""How far a candidate lies from where its consistent neighbours put it."""

import numpy as np

from colmap_plugins.kernels import lanes, leaf
from colmap_plugins.kernels.lanes import NUM_LANES
from colmap_plugins.refinement.neighbors import NUM_STRIPS_SEEN
from colmap_plugins.scene.frames import offsets


@leaf
def affine_residual(
    columns: np.ndarray, runs: tuple, candidate: tuple, weights: np.ndarray
) -> tuple[float, float]:
    """The squared residual in image 2 under a local affine fit, and the neighbours' squared distance.

    Near neighbours weigh most. The candidate's own matrix settles what collinear neighbours leave open.
    """
    s = sx = sy = su = sv = sxx = sxy = syy = sxu = syu = sxv = syv = spread = lanes.broadcast(0.0)
    for run in range(NUM_STRIPS_SEEN):
        dx, dy, du, dv = offsets(columns, runs[run], candidate)
        distance = du * du + dv * dv
        w = lanes.load(weights, run * NUM_LANES) / (distance + 100.0)
        w = w * w
        du, dv = du - dx * candidate[4] - dy * candidate[5], dv - dx * candidate[6] - dy * candidate[7]
        wx, wy = w * dx, w * dy
        s, sx, sy, su, sv, spread = s + w, sx + wx, sy + wy, su + w * du, sv + w * dv, spread + w * distance
        sxx, sxy, syy = sxx + wx * dx, sxy + wx * dy, syy + wy * dy
        sxu, syu, sxv, syv = sxu + wx * du, syu + wy * du, sxv + wx * dv, syv + wy * dv
    scale = np.float32(1) / lanes.total(s)
    x = lanes.total(sx) * scale
    y = lanes.total(sy) * scale
    u = lanes.total(su) * scale
    v = lanes.total(sv) * scale
    xx, xy, yy = lanes.total(sxx) * scale, lanes.total(sxy) * scale - x * y, lanes.total(syy) * scale
    ridge = np.float32(0.003) * (xx + yy)
    xx, yy = xx - x * x + ridge, yy - y * y + ridge
    # The fit at the origin: the mean residual, less its covariance with position times (p, q).
    inverse = np.float32(1) / (xx * yy - xy * xy)
    p, q = (yy * x - xy * y) * inverse, (xx * y - xy * x) * inverse
    gain = np.float32(1) + p * x + q * y
    u = u * gain - lanes.total(sxu * p + syu * q) * scale
    v = v * gain - lanes.total(sxv * p + syv * q) * scale
    return u * u + v * v, lanes.total(spread) * scale
