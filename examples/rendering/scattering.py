"""How light leaves a surface. Directions point away from it, in a frame whose z is the normal.

`evaluate` gives the reflectance times the cosine, and the density with which `sample` finds that direction.
`sample` gives a direction, its weight and its density, which is infinite if no other could have been found.
"""

import math
from dataclasses import dataclass
from typing import Any

import luisa_lang as lc


def on_disc(u: Any) -> Any:
    return lc.sqrt(u.x) * lc.float2(lc.cos(math.tau * u.y), lc.sin(math.tau * u.y))


def schlick(straight_on: Any, cosine: Any) -> Any:
    return straight_on + (1 - straight_on) * (1 - lc.saturate(cosine)) ** 5


@dataclass
class Glossy:
    """Rough facets with the GGX distribution, over a diffuse base unless they are of metal."""

    color: Any
    metallic: Any
    roughness: Any
    coat: Any  # how much the facets of a non-metal reflect, seen straight on. Without any, it is all diffuse

    def width(self) -> Any:
        return lc.max(self.roughness**2, 0.002)

    def facet_share(self, view: Any) -> Any:
        """Of the samples."""
        return lc.lerp(lc.where(self.coat > 0, 0.25 + self.coated(view.z) / 2, 0), 1, self.metallic)

    def coated(self, cosine: Any) -> Any:
        return lc.where(self.coat > 0, schlick(self.coat, cosine), 0)

    def unmasked(self, direction: Any) -> Any:
        tangent_squared = lc.length_squared(direction.xy) / direction.z**2
        return 2 / (1 + lc.sqrt(1 + self.width() ** 2 * tangent_squared))

    def evaluate(self, view: Any, light: Any) -> tuple[Any, Any]:
        if light.z <= 1e-6:
            return lc.float3(0), lc.f32(0)
        half, width, share = lc.normalize(view + light), self.width(), self.facet_share(view)
        facets = 1 / (math.pi * (width * (lc.length_squared(half.xy / width) + half.z**2)) ** 2)
        visible, cosine = facets * self.unmasked(view) / (4 * view.z), lc.dot(view, half)
        fresnel = lc.lerp(lc.float3(self.coated(cosine)), schlick(self.color, cosine), self.metallic)
        entering = (1 - self.metallic) * (1 - self.coated(view.z)) * (1 - self.coated(light.z))
        diffuse = light.z / math.pi
        value = fresnel * (visible * self.unmasked(light)) + self.color * (entering * diffuse)
        return value, lc.lerp(diffuse, visible, share)

    def sample(self, view: Any, u: Any) -> tuple[Any, Any, Any]:
        if u.z < self.facet_share(view):
            # The facets that can be seen are those of a spherical cap, stretched (Dupuy and Benyoub, 2023).
            stretched = lc.normalize(lc.float3(view.xy * self.width(), view.z))
            height = (1 - u.x) * (1 + stretched.z) - stretched.z
            half = stretched + lc.float3(on_disc(lc.float2(lc.saturate(1 - height**2), u.y)), height)
            light = lc.reflect(-view, lc.normalize(lc.float3(half.xy * self.width(), half.z)))
        else:
            light = lc.float3(on_disc(u), lc.sqrt(1 - u.x))
        value, density = self.evaluate(view, light)
        return light, lc.where(density > 0, value / density, 0), density


@dataclass
class Glass:
    color: Any
    eta: Any  # the index of refraction on the viewer's side, over that on the other

    def evaluate(self, view: Any, light: Any) -> tuple[Any, Any]:
        return lc.float3(0), lc.f32(0)

    def sample(self, view: Any, u: Any) -> tuple[Any, Any, Any]:
        eta, near = self.eta, view.z
        far = lc.sqrt(lc.max(1 - eta**2 * (1 - near**2), 0))
        across, along = (eta * near - far) / (eta * near + far), (near - eta * far) / (near + eta * far)
        if u.z < (across**2 + along**2) / 2:
            return lc.float3(-view.xy, near), lc.float3(1), lc.f32(math.inf)
        return lc.float3(-eta * view.xy, -far), self.color * eta**2, lc.f32(math.inf)
