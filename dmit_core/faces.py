"""What a face model means by its domains, and where it expects the face."""

from dataclasses import dataclass

FACE_GROUPS = {
    "expression": ["smile", "no-smile"],
    "hair": ["black-hair", "blond-hair", "brown-hair", "gray-hair"],
    "gender": ["male", "female"],
    "age": ["young", "old"],
    "fringe": ["bangs", "no-bangs"],
}
FACE_DOMAINS = [domain for group in FACE_GROUPS.values() for domain in group]
SMILE = FACE_DOMAINS.index("smile")

# In fractions of the crop's side: the medians over CelebA's aligned faces under the paper's crop.
# Left eye, right eye, nose, left and right corner of the mouth, as seen in the picture.
LANDMARKS = [[0.391, 0.522], [0.611, 0.522], [0.5, 0.651], [0.406, 0.748], [0.597, 0.748]]
FACE_BOX = [0.21, 0.29, 0.58, 0.58]  # x, y, width, height: brow to chin, as a cascade frames it

# What a part map tells apart. A pixel's value is its part's place here.
PARTS = [
    *("other", "skin", "nose", "brows", "eyes", "glasses"),
    *("upper-lip", "lower-lip", "mouth", "hair", "hat", "ears", "neck"),
]


def parts(*names: str) -> list[int]:
    return [PARTS.index(name) for name in names]


LIPS = parts("upper-lip", "lower-lip", "mouth")
BARE_FACE = [*parts("skin", "nose", "brows", "eyes"), *LIPS]


@dataclass(frozen=True)
class View:
    """An upright rectangle of an aligned face. Its corner is in sides of the face's crop."""

    left: float
    top: float
    scale: float  # pixels to a side of the crop
    width: int
    height: int

    def __post_init__(self) -> None:
        if not (16 <= self.scale <= 4096 and 16 <= min(self.size) <= max(self.size) <= 4096):
            raise ValueError("a view's scale, width and height must be from 16 to 4096")

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height
