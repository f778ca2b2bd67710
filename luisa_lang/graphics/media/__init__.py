"""Image files, scene files and windows. They need the `graphics` extra, which is imported on first use."""

from luisa_lang.graphics.media.images import read_image, write_image
from luisa_lang.graphics.media.scenes.model import Material, Scene, SceneMesh
from luisa_lang.graphics.media.scenes.reading import read_scene
from luisa_lang.graphics.media.windows.window import Window

__all__ = ["Material", "Scene", "SceneMesh", "Window", "read_image", "read_scene", "write_image"]
