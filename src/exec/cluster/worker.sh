#!/bin/sh
# What a worker runs: worker.sh ROOT CLANG [ARGUMENT]...
# ROOT is the way up from here to the action's root. Exits with 97 if this is another clang.
root=$(cd "$1" && pwd -P) || exit 98
shift

# The first page of a program or library holds its layout and its build id.
while IFS= read -r file; do head -c 4096 "$file"; done <clang.files | cmp -s - clang.pages || exit 97
"$1" --version | grep -qFf clang.version || exit 97

mkdir -p out || exit 98
# A worker may link equal files to one another, and clang would then take them for one.
if [ -d twins ]; then cp -RL twins copies || exit 98; fi
{ cat overlay.head && printf %s "$root" && cat overlay.tail; } >overlay.json || exit 98

set -- "$@" -ivfsoverlay overlay.json -o out/product -MT job
if [ -e lists-own-headers ]; then
  "$@" -Eonly -w -dependency-file out/own.d || exit 98
fi
exec "$@" -dependency-file out/all.d -sys-header-deps
