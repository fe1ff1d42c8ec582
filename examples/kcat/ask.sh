#!/bin/sh
# Usage: ask.sh REQUEST. Sends one line of JSON as a request, and prints the reply.
set -eu
gallery=${FACELEAF_GALLERY:-faces}
id=kcat-$$-$(date +%s)

printf '%s\n' "$1" | kcat -P -b "$FACELEAF_KAFKA" -t "$gallery.search" -H "kafka_correlationId=$id"

# kcat cannot wait for one correlation id, so look through the latest replies until it is there.
# It sees the end of a topic only in an empty fetch, which on a busy topic takes a short wait.
for _ in $(seq 30); do
    kcat -C -b "$FACELEAF_KAFKA" -t "$gallery.replies" -o -1000 -e -u -q -X fetch.wait.max.ms=5 -f '%h %s\n' |
        grep -a -m 1 "^kafka_correlationId=$id " | cut -d ' ' -f 2- | grep -a . && exit
    sleep 1
done
echo "no reply; is faceleaf serve running?" >&2
exit 1
