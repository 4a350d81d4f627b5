"""Surface normals of a million-point cloud, from each point's nearest neighbours.

A normal is the direction in which a neighbourhood varies least.
"""

import time

import numba
import numpy as np
from scipy.spatial import KDTree

from lowdim import kernels

NEIGHBOURS, CHUNK = 16, 4096


@numba.njit(parallel=True)
def surface_normals(points, neighbours):
    normals = np.empty_like(points)
    for chunk in numba.prange(-(-len(points) // CHUNK)):
        # Each chunk owns its buffers, so the loop below allocates nothing.
        moments, scratch = kernels.moments_create(3), kernels.moments_workspace(3)
        patch, axes, variances = np.empty((NEIGHBOURS, 3)), np.empty((3, 3)), np.empty(3)
        work = np.empty(kernels.jacobi_work_size(3))
        for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(points))):
            for row, j in enumerate(neighbours[i]):
                for axis in range(3):
                    patch[row, axis] = points[j, axis]
            moments.fill(0.0)
            kernels.moments_update_block(moments, patch, scratch)
            kernels.moments_covariance_into(moments, axes)
            kernels.jacobi_eigh_into(axes, variances, axes, work)
            for axis in range(3):
                normals[i, axis] = axes[axis, 0]
    return normals


def main():
    # A sphere in map coordinates, millions of metres from the origin. Its normals are known.
    truth = np.random.default_rng(0).normal(size=(1_000_000, 3))
    truth /= np.linalg.norm(truth, axis=1, keepdims=True)
    truth = truth[KDTree(truth).indices]  # in spatial order, as a scanner gives them
    points = 10 * truth + [448_000.0, 5_411_000.0, 35.0]
    neighbours = KDTree(points).query(points, NEIGHBOURS, workers=-1)[1]

    surface_normals(points[:0], neighbours[:0])  # compiles
    start = time.perf_counter()
    normals = surface_normals(points, neighbours)
    seconds = time.perf_counter() - start

    sines = np.linalg.norm(np.cross(normals, truth), axis=1)
    print(f"{len(points):,} normals in {seconds:.2f} s")
    print(f"largest error: {np.degrees(np.arcsin(sines.max())):.2f} degrees")


if __name__ == "__main__":
    main()
