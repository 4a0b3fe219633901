"""LZF, the compression of PCD files."""

from workbench.errors import FileFormatError

# Three bytes can stand for 264.
MAX_RATIO = 88


def unpack_lzf(data: bytes, size: int) -> bytearray:
    """The `size` bytes that `data` stands for.

    A control byte below 32 is followed by that many bytes plus one, to be copied. Any other holds a length in
    its top three bits, and in the rest the high bits of how far back in the output to repeat from.
    """
    output = bytearray()
    cursor, end = 0, len(data)
    try:
        while cursor < end and len(output) < size:
            control = data[cursor]
            if control < 32:
                output += data[cursor + 1 : cursor + control + 2]
                cursor += control + 2
                continue
            length = (control >> 5) + 2
            if length == 9:
                cursor += 1
                length += data[cursor]
            distance = ((control & 31) << 8) + data[cursor + 1] + 1
            if distance > len(output):
                break
            cursor += 2
            if length < distance:
                output += output[-distance : length - distance]
            else:  # The repeat runs into its own output.
                output += (output[-distance:] * (length // distance + 1))[:length]
    except IndexError:
        cursor = -1
    if cursor != end or len(output) != size:
        raise FileFormatError(
            f"the compressed data is damaged, {len(output):,} bytes into the {size:,} declared"
        )
    return output
