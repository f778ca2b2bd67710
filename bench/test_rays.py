"""Ray queries: one thread beside Embree and Warp, the build beside Embree's, and the GPU beside the CPU."""

import numba
import numpy as np
import pytest

import luisa_lang as lc
from bench import rays
from bench.comparison import Row
from bench.installed import installed_version
from bench.run import Run

each_size = pytest.mark.parametrize("count", rays.TRIANGLES)
each_kind = pytest.mark.parametrize("kind", rays.KINDS)


@pytest.fixture
def one_thread():
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    yield
    numba.set_num_threads(before)


def require_agreement(ours, theirs):
    ours.repeat(1), theirs.repeat(1)
    assert np.mean(ours.result() != theirs.result()) < 1e-3  # rays through an edge may hit either side


def building(device, count):
    """Both sides start from NumPy's arrays."""
    return Run(lambda: lc.Mesh(device, *rays.knot(count)))


@each_size
@each_kind
@pytest.mark.parametrize("rival", rays.RIVALS)
def test_rays_on_one_thread(open_device, one_thread, race, record, rival, kind, count):
    mesh, (package, set_up), side = (
        lc.Mesh(open_device("cpu"), *rays.knot(count)),
        rays.RIVALS[rival],
        rays.SIDES["cpu"],
    )
    row = Row("rays", "cpu", f"{kind} rays on one thread, {count:,} triangles", rival, side**2)
    if not installed_version(package):
        record(row)
    given = rays.rays_for(mesh, kind, side)
    ours, theirs = rays.with_luisa(mesh, *given), set_up(*rays.knot(count), *given)
    require_agreement(ours, theirs)
    race(row, ours, theirs, turns=3)


@each_size
def test_building_on_the_cpu(open_device, race, record, count):
    row = Row("rays", "cpu", "building on all cores", "Embree", count)
    if not installed_version("embreex"):
        record(row)
    race(row, building(open_device("cpu"), count), Run(lambda: rays.embree_scene(*rays.knot(count))), turns=3)


@each_size
@each_kind
def test_rays_on_a_gpu(open_device, race, kind, count):
    meshes = [lc.Mesh(device, *rays.knot(count)) for device in (open_device("cuda"), lc.Device("cpu"))]
    given = rays.rays_for(meshes[0], kind, rays.SIDES["cuda"])
    ours, theirs = (rays.with_luisa(mesh, *given) for mesh in meshes)
    require_agreement(ours, theirs)
    race(
        Row("rays", "cuda", f"{kind} rays, {count:,} triangles", "all cores", len(given[0])),
        ours,
        theirs,
        turns=3,
    )


@each_size
def test_building_on_a_gpu(open_device, race, count):
    ours, theirs = (building(device, count) for device in (open_device("cuda"), lc.Device("cpu")))
    race(Row("rays", "cuda", "building", "all cores", count), ours, theirs, turns=3)
