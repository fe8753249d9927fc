#!/bin/sh
# sh ffmpeg.sh in.mp4 out.mp4
# ffmpeg decodes and encodes. Y4M carries pictures only, so the sound comes from the input again.
ffmpeg -v error -i "file:$1" -f yuv4mpegpipe -strict unofficial - |
    python -m engine.run - -o - --domain smile |
    ffmpeg -v error -i - -i "file:$1" -map 0:v -map '1:a?' -crf 18 -c:a copy "file:$2"
