# shellcheck shell=bash
# What the checks beside this file share. Each takes SOURCE_DIR BUILD_DIR, and works in a new folder.
set -euo pipefail
source_dir=$1
# shellcheck disable=SC2034  # for the scripts that source this file
build_dir=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
unset LD_LIBRARY_PATH TENON_PLUGIN_PATH TENON_DEVICE

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Shows a command's output only if it fails.
quietly() { "$@" >"$work/log" 2>&1 || fail "$*"$'\n'"$(cat "$work/log")"; }

# ignores_working_directory TREE: no program or library under TREE has a search path that is empty or
# relative, and files in the working directory with the names of their libraries change nothing.
ignores_working_directory() {
  local tree=$1 file dynamic
  mkdir decoys
  while IFS= read -r -d '' file; do
    dynamic=$(readelf --dynamic "$file")
    ! grep -P 'R(UN)?PATH\).*[\[:](?!/|[$]ORIGIN| \[)' <<<"$dynamic" ||
      fail "$file looks for libraries in the working directory"
    grep -oP 'NEEDED.*\[\K[^]/]+(?=\])' <<<"$dynamic" | (cd decoys && xargs touch)
  done < <(find "$tree"/{bin,lib} -type f \( -path "$tree/bin/*" -o -name '*.so*' \) -print0)
  [[ -f decoys/libc.so.6 ]] || fail "$tree has no programs"
  touch decoys/{libcuda.so.1,libcublas.so.{12,13}}
  "$tree/bin/tenon" devices >listing
  (cd decoys && "$tree/bin/tenon" devices) | diff listing - || fail "the decoys were loaded"
  rm -r decoys listing
}

# Configures the outside project into ./outside/build. The arguments are CMake's.
configure_outside() {
  cp -r "$source_dir"/{tests/install/outside,examples/common,examples/train} .
  mv common train outside
  quietly cmake -S outside -B outside/build -G Ninja "$@"
}

losses() { grep -oP '"loss":\[\K[^]]+' | tr , '\n'; }

# Trains under the profiler, saves, and resumes. The argument is the path of tenon-prof.
run_outside() {
  local train=(outside/build/train --text "$source_dir/README.md" --device cpu --json --sample 0)
  "${train[@]}" --steps 40 | losses >whole
  "$1" record -o train.pftrace -- "${train[@]}" --steps 20 --checkpoint run | losses >parts
  "${train[@]}" --steps 40 --checkpoint run | losses >>parts
  cmp whole parts || fail "the resumed run differs from the whole one"
  awk 'NR == 1 { first = $1 } END { exit !(NR == 40 && $1 < first - 1) }' whole ||
    fail "the loss does not fall"
  "$1" report train.pftrace --json | grep -F '"matmul"' >/dev/null || fail "the profile has no matmul"

  outside/build/region region.pftrace
  "$1" report region.pftrace --json | grep -F '"outside region"' >/dev/null ||
    fail "the region's profile lacks its span"
}
