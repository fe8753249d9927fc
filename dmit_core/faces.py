"""What a face model means by its domains, and where it expects the face."""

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
