"""Images that are not decoded yet."""

from trainables.data.images.image_list import ImageList
from trainables.data.images.ref import MOST_PIXELS, ImageRef

__all__ = ["MOST_PIXELS", "ImageList", "ImageRef"]
