from contextlib import redirect_stdout

from benchmarks.report import publish
from ops.docs.blocks import stale_blocks

for page, marker, text in stale_blocks():
    with redirect_stdout(None):
        publish(text, page, marker, write=True)
    print(f"wrote {marker} in docs/{page}")
