"""Compare the model's smiles with real ones, on the Face Research Lab London Set."""

import sys
from pathlib import Path

import cv2
import numpy as np

from benchmarks.judge import Judge
from dmit_core.data.celeba import CROP_SIDE
from dmit_core.faces import SMILE
from engine import Translator
from engine.faces.placement import Placement
from engine.media.images import read_image
from engine.pixels.opencv.sample import Sampler
from engine.pixels.picture import rgb_picture
from engine.support.console import Parser, run_command

SEARCH_SIZE = (512, 512)  # YuNet misses a face that fills one of the full-size portraits


def main(argv: list[str] | None = None) -> int:
    parser = Parser("python -m benchmarks.portraits", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="holds neutral_front/ and smiling_front/")
    add("--celeba", type=Path, required=True, help="to fit the judge on")
    add("--landmarks", required=True, metavar="FILE", help="YuNet, to align the faces by")
    add("--model", default="faces")
    add("--judge", type=Path, default=Path("runs/judge.safetensors"))
    args = parser.parse_args(argv)

    judge, finder = (
        Judge(args.celeba, args.judge),
        cv2.FaceDetectorYN.create(args.landmarks, "", SEARCH_SIZE),
    )
    crops: dict[str, list[np.ndarray]] = {"neutral": [], "edited": [], "smiling": []}
    with Translator(args.model) as translator:
        layout = translator.manifest.face
        assert layout
        for neutral in sorted(args.data.glob("neutral_front/*.jpg")):
            smiling = next(args.data.glob(f"smiling_front/{neutral.name[:3]}*"))
            for name, path in (("neutral", neutral), ("smiling", smiling)):
                picture = read_image(path).pixels
                small = cv2.resize(picture, SEARCH_SIZE, interpolation=cv2.INTER_AREA)
                marks = finder.detect(small[..., ::-1].copy())[1][0, 4:14].reshape(5, 2)
                marks *= np.divide(picture.shape[1::-1], SEARCH_SIZE)
                pictures = {name: picture}
                if path is neutral:
                    pictures["edited"] = translator.translate(picture, domain="smile", faces=marks)
                matrix = Placement.from_landmarks(marks, layout).matrix(CROP_SIDE)
                for kind, whole in pictures.items():
                    crops[kind].append(Sampler(rgb_picture(whole)).crop(matrix, (CROP_SIDE,) * 2))
    for kind, faces in crops.items():
        scores = judge.read(faces)[:, SMILE]
        print(f"{kind:8} mean score {scores.mean():.2f}; {sum(scores > 0.5)} of {len(faces)} smile")
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
