"""Warp's ray queries on the CPU, with its best tree."""

import warp as wp

from bench.rivals.warp_kernels import CPU, array, recorded

wp.set_module_options({"enable_backward": False, "optimization_level": 3})


@wp.kernel
def trace(
    mesh: wp.uint64,
    origins: wp.array(dtype=wp.vec3),
    directions: wp.array(dtype=wp.vec3),
    found: wp.array(dtype=int),
):
    i = wp.tid()
    hit = wp.mesh_query_ray(mesh, origins[i], directions[i], 1e30)
    found[i] = wp.where(hit.result, hit.face, -1)


def closest_hits(vertices, triangles, origins, directions):
    mesh = wp.Mesh(array(vertices, wp.vec3), array(triangles.ravel(), int), bvh_constructor="sah")
    found = wp.zeros(len(origins), int, device=CPU)
    rays = array(origins, wp.vec3), array(directions, wp.vec3)
    return recorded(trace, len(found), [mesh.id, *rays, found], lambda kept=mesh: found.numpy())
