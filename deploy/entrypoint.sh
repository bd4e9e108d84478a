#!/bin/sh
# The image's entry point: `fraudgate`, with the history kernel that was compiled when the image was built.
# Numba ignores a cache that it cannot write to, and the root file system may be read-only, so it gets a copy.
{ mkdir -p "$NUMBA_CACHE_DIR" && cp -R /opt/fraudgate/numba/. "$NUMBA_CACHE_DIR"; } 2>/dev/null ||
    echo "$NUMBA_CACHE_DIR is not writable, so a bundle with history will start slowly or not at all. Mount a tmpfs on /tmp." >&2
exec fraudgate "$@"
