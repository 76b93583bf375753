"""The built-in scenes as a source, with their pictures saved as ordinary photos."""

import io
from pathlib import Path

from rlcap.data.records import CaptionedPhoto
from rlcap.data.scenes import scenes
from rlcap.runtime.console import progress_bar
from rlcap.storage.folder import Folder


def draw_scenes(folder: Folder) -> list[CaptionedPhoto]:
    """Draws the pictures that the folder does not have yet."""
    every = [(split, scene) for split, group in scenes().items() for scene in group]
    photos = []
    with progress_bar() as bar:
        for split, scene in bar.track(every, description="Drawing scenes"):
            name = f"{scene.name}.png"
            if not folder.has(name):
                picture = io.BytesIO()
                scene.draw().save(picture, "PNG", compress_level=1)
                folder.write(name, picture.getvalue())
            photos.append(
                CaptionedPhoto(Path(folder.path, name), list(scene.captions()), split, scene.name)
            )
    return photos
