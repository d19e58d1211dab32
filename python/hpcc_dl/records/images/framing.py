"""Works out how an image of any size comes to fill a frame of one size."""

from dataclasses import dataclass
from typing import NamedTuple

Size = tuple[int, int]  # height, width


class Placing(NamedTuple):
    """The middle of the image, of the size `kept`, is resampled to `size` and centred."""

    kept: tuple[float, float]
    size: Size


@dataclass(frozen=True)
class Framing:
    sizing: str = "resize"  # or crop, or pad
    resampling: str = "bilinear"  # one of Pillow's filters

    def place(self, image: Size, frame: Size) -> Placing:
        (height, width), ratios = image, (frame[0] / image[0], frame[1] / image[1])
        if self.sizing == "crop":
            zoom = max(ratios)
            return Placing((min(height, frame[0] / zoom), min(width, frame[1] / zoom)), frame)
        if self.sizing == "pad":
            zoom = min(ratios)
            return Placing(image, (max(1, round(height * zoom)), max(1, round(width * zoom))))
        return Placing(image, frame)
