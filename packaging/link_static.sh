#!/usr/bin/env bash
# link_static.sh OUTPUT.a npurt.h LAYER.a...    with CC, OBJCOPY and AR set; see static_library.cmake.
set -euo pipefail
output=$1
object=$(basename "$output" .a).o
mapfile -t api < <(sed -n 's/^NPURT_API [^(]*\b\(npurt_[a-z0-9_]*\)(.*/\1/p' "$2")
shift 2

# Dissolving the groups makes each inline function and template an ordinary definition, which can be local.
"$CC" -r -nostdlib -Wl,--gc-sections,--force-group-allocation "${api[@]/#/-Wl,--require-defined=}" \
  -Wl,--start-group "$@" -Wl,--end-group -o "$object"
# GCC makes their static variables "unique", a binding that has to be weakened before it can be made local.
mapfile -t unique < <(readelf --syms --wide "$object" | awk '$5 == "UNIQUE" { print $8 }')
"$OBJCOPY" "${unique[@]/#/--weaken-symbol=}" "$object"
"$OBJCOPY" "${api[@]/#/--keep-global-symbol=}" --strip-unneeded "$object"

rm -f "$output"
"$AR" rcsD "$output" "$object"
rm "$object"
