"""A JPEG decoder that survives a corrupt file. libjpeg's `error_exit` must never return."""

import sys
from pathlib import Path
from typing import NoReturn

from pyvtable import Array, VoidPtr, bind_header, sizeof, text_at, u8

jpeg = bind_header("jpeglib.h", first=["stdio.h"], pkg_config="libjpeg")


def fail(info: jpeg.jpeg_common_struct) -> NoReturn:
    info.err.format_message(info, message := bytearray(jpeg.JMSG_LENGTH_MAX))
    raise ValueError(text_at(message))


def decode(data: bytes) -> tuple[int, int, bytes]:
    errors = jpeg.jpeg_std_error(jpeg.jpeg_error_mgr())
    errors.error_exit, errors.output_message = fail, fail  # a warning means lost pixels
    info = jpeg.jpeg_decompress_struct(err=errors)
    try:
        jpeg.jpeg_CreateDecompress(info, jpeg.JPEG_LIB_VERSION, sizeof(info))
        jpeg.jpeg_mem_src(info, data, len(data))
        jpeg.jpeg_read_header(info, True)
        jpeg.jpeg_start_decompress(info)
        stride = info.output_width * info.output_components
        pixels = Array(u8, stride * info.output_height)
        while (row := info.output_scanline) < info.output_height:
            jpeg.jpeg_read_scanlines(info, Array(VoidPtr, [pixels[row * stride :]]), 1)
        return info.output_width, info.output_height, bytes(pixels)
    finally:
        jpeg.jpeg_destroy_decompress(info)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        try:
            print("{}: {} by {}".format(path, *decode(Path(path).read_bytes())[:2]))
        except ValueError as error:
            print(f"{path}: {error}")
