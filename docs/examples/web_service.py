"""pip install fastapi uvicorn; uvicorn web_service:app. It listens on the loopback interface.

curl --data-binary @photo.jpg -H 'Content-Type: image/jpeg' -o smiling.png \\
    'http://127.0.0.1:8000/translate?domain=smile'
"""

import io

import numpy as np
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from PIL import Image, ImageOps

from engine import InputError, Translator, UsageError

MAX_BYTES, MAX_PIXELS = 20_000_000, 25_000_000

app, translator = FastAPI(docs_url=None, redoc_url=None), Translator("faces")  # threads share one


@app.post("/translate")
async def translate(
    request: Request, domain: str | None = None, text: str | None = None, strength: float = 1.0
) -> Response:
    content = bytearray()
    async for part in request.stream():
        content += part
        if len(content) > MAX_BYTES:
            raise HTTPException(413, f"the limit is {MAX_BYTES} bytes")
    # Never hand on a caller's `style` or `select`: as text, those name files on this machine.
    return await run_in_threadpool(edited, content, domain=domain, text=text, strength=strength)


def edited(content, **options):
    try:
        with Image.open(io.BytesIO(content), formats=["JPEG", "PNG", "WEBP"]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise HTTPException(413, f"the limit is {MAX_PIXELS} pixels")
            picture = np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
            profile = image.info.get("icc_profile") if image.mode.startswith("RGB") else None
        (result,) = translator.translations([picture], temporal=False, **options)
    except (OSError, Image.DecompressionBombError, InputError, UsageError) as error:
        raise HTTPException(400, str(error)) from error
    file = io.BytesIO()
    Image.fromarray(result.picture).save(file, "PNG", compress_level=1, icc_profile=profile)
    return Response(file.getvalue(), media_type="image/png", headers={"Faces": str(result.faces)})
