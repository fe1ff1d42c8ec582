from contextlib import redirect_stdout

from benchmarks.report import page_with, publish
from ops.docs.blocks import stale_blocks

for marker, text in stale_blocks():
    with redirect_stdout(None):
        publish(text, marker, write=True)
    print(f"wrote {marker} in {page_with(marker).name}")
