"""The video files that the engine takes, apart from PyAV so that photos need not import it."""

# A name's ending, and the muxer and encoder that write it.
VIDEO_FORMATS = {
    ".mp4": ("mp4", "libx264"),
    ".m4v": ("mp4", "libx264"),
    ".mov": ("mov", "libx264"),
    ".mkv": ("matroska", "libx264"),
    ".avi": ("avi", "libx264"),
    ".webm": ("webm", "libvpx-vp9"),
    ".gif": ("gif", "gif"),
}
ENCODERS = {
    "libx264": {"preset": "veryfast", "crf": "18"},
    "libvpx-vp9": {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6", "row-mt": "1"},
    "gif": {},
}
DEMUXERS = "mov,matroska,avi,gif,mpegts"
