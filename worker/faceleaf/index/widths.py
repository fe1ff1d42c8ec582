"""The widths that the kernels' vector instructions work in, and that arrays are laid out for."""

LANES = 16  # floats that one `Lanes` value holds
BLOCK = 32  # faces whose codes are interleaved and scored together
RUN = 32  # blocks scored between two looks at their scores
GROUP_BYTES = 8  # code bytes whose table entries are summed in 8 bits before they are widened
LINE = 64  # bytes in a cache line, and in the widest register
QUERIES_TOGETHER = 8  # whose products with watched faces share each load
STEPS = 1024  # the scan's prefetching advances by whole numbers of these parts of a block
