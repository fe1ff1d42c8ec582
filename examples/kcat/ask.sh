#!/bin/sh
# Usage: ask.sh REQUEST. Sends one line of JSON as a request, and prints the reply.
set -eu
gallery=${FACELEAF_GALLERY:-faces}
id=kcat-$$-$(date +%s)

printf '%s\n' "$1" | kcat -P -b "$FACELEAF_KAFKA" -t "$gallery.search" -H "kafka_correlationId=$id"

# kcat cannot wait for one correlation id, so look through the latest replies until it is there.
for _ in $(seq 30); do
    kcat -C -b "$FACELEAF_KAFKA" -t "$gallery.replies" -o -1000 -e -q -f '%h %s\n' |
        grep -a "^kafka_correlationId=$id " | cut -d ' ' -f 2- | grep -a -m 1 . && exit
    sleep 1
done
echo "no reply; is faceleaf serve running?" >&2
exit 1
