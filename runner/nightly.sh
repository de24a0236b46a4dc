#!/usr/bin/env bash
# Regenerate if needed, run every backend, compare with the last night, and write the reports.
# Exits 1 on any unexpected outcome and 2 if a step could not be done. Arguments go to each `run`.
#
#   BACKENDS     names, separated by spaces                  (onnxruntime)
#   CONFIG_DIR   holds BACKEND.toml, to use in place of ours (none)
#   SUITE        the suite's folder                          (tests_generated)
#   SOURCES      what to generate                            (official extended)
#   OVERRIDES    an overrides file                           (none)
#   PACK         a zip to hold the suite in place of SUITE   (none)
#   OUT          results, reports and history                (nightly)
#   KEEP         how many nights' results to keep            (30)
#   FUZZ_SECONDS how long to fuzz each backend, into OUT/fuzz (0)
#   THREADED     a --set that turns threads on, as threads=4 (none)
#   REPEAT       how often each large case then runs with it (100)
set -uo pipefail
: "${BACKENDS:=onnxruntime}" "${SUITE:=tests_generated}" "${SOURCES:=official extended}" "${OUT:=nightly}" "${KEEP:=30}"
: "${FUZZ_SECONDS:=0}" "${REPEAT:=100}"
SUITE=${PACK:-$SUITE}
[[ -n ${THREADED:-} ]] && SOURCES+=" large"

fail() { echo "error: $1" >&2; exit 2; }

# First of all: however this night ends, `latest` must not show an earlier one.
mkdir -p "$OUT/nights" || exit 2
tonight=$(mktemp -d "$OUT/nights/$(date -u +%Y-%m-%dT%H%M%SZ)-XXXX") || exit 2
chmod a+rx "$tonight"
echo "**This night has not finished.**" >"$tonight/summary.md"
# Without MSYS, Git's bash on Windows would copy the folder.
MSYS=winsymlinks:nativestrict ln -sfn "nights/$(basename "$tonight")" "$OUT/latest" || exit 2

[[ $KEEP =~ ^[1-9][0-9]*$ ]] || fail "KEEP must be 1 or more"
[[ $FUZZ_SECONDS =~ ^(0|[1-9][0-9]*)$ ]] || fail "FUZZ_SECONDS must be a whole number"
[[ $REPEAT =~ ^([2-9]|[1-9][0-9]+)$ ]] || fail "REPEAT must be 2 or more"
[[ -z ${CONFIG_DIR:-} || -d $CONFIG_DIR ]] || fail "$CONFIG_DIR: no such folder"

conform=(onnx-conform)
command -v onnx-conform >/dev/null || conform=(python3 "$(dirname "$0")/../bootstrap.py")

worst=0
step() {
    # In the background, so that a signal to this script is handled at once and passed on.
    "${conform[@]}" "$@" &
    wait $!
    local code=$?
    ((code == 130)) && exit 130
    ((code > 1)) && code=2
    ((code > worst)) && worst=$code
    return "$code"
}
trap 'kill -TERM $(jobs -p) 2>/dev/null; wait; exit 130' INT TERM HUP

has_suite() {
    local generate=(generate --out "$SUITE") source
    for source in $SOURCES; do generate+=(--source "$source"); done
    [[ -n ${OVERRIDES:-} ]] && generate+=(--overrides "$OVERRIDES")
    step "${generate[@]}"
}
is_ready=1
has_suite || { is_ready=; worst=2; }

report=(report) finished=0
# Takes a name for the results, and then the arguments of `run`.
has_run() {
    local name=$1 results=$tonight/$1.jsonl baseline='' earlier
    report+=("$results")
    [[ -n $is_ready ]] && { step run "$SUITE" --results "$results" "${@:2}"; (($? < 2)); } || {
        # A run without an end, so that every report shows what is missing.
        [[ -s $results ]] || echo "{\"run\":\"start\",\"format\":1,\"backend\":\"$name\",\"version\":\"\"}" >"$results"
        return 1
    }
    # The last night on which it ran to the end.
    for earlier in "$OUT"/nights/*/"$name.finished"; do
        [[ -f $earlier && ( -z $baseline || ! $baseline -nt $earlier ) ]] && baseline=$earlier
    done
    [[ -n $baseline ]] && baselines+=(--baseline "${baseline%.finished}.jsonl")
    touch "$tonight/$name.finished"
}

for backend in $BACKENDS; do
    name=${backend//[^A-Za-z0-9_.-]/_}
    subject=(--backend "$backend")
    [[ -n ${CONFIG_DIR:-} && -f $CONFIG_DIR/$name.toml ]] && subject+=(--config "$CONFIG_DIR/$name.toml")
    has_run "$name" "${subject[@]}" --retries 1 "$@" || continue
    ((++finished))
    if [[ -n ${THREADED:-} ]]; then
        # One worker, since threads collide only if each has a core.
        has_run "$name+repeated" "${subject[@]}" "$@" --exclude '{official,extended}/*' --set "$THREADED" --repeat "$REPEAT" -j 1
    fi
    if ((FUZZ_SECONDS)); then
        step fuzz "${subject[@]}" --seconds "$FUZZ_SECONDS" --seed "$(date -u +%Y%m%d)" --out "$OUT/fuzz/$name" \
            >"$tonight/$name.fuzzed"
        cat "$tonight/$name.fuzzed"
    fi
done

step "${report[@]}" ${baselines[@]+"${baselines[@]}"} --history "$OUT/history.json" --scoreboard "$OUT/scoreboard" \
    --html "$tonight/report.html" --junit "$tonight/junit.xml" --markdown "$tonight/report.md" \
    --support "$tonight/support.md"
if [[ -f $tonight/report.md ]]; then
    { ((worst < 2)) || printf '**A step could not be done. The log says why.**\n\n'; cat "$tonight/report.md"; } >"$tonight/summary.md"
    rm "$tonight/report.md"
fi
for log in "$tonight"/*.fuzzed; do
    # Indented, so that a backend's messages stay text.
    [[ -f $log ]] && { printf '\n## Fuzzing\n\n'; grep -v '^[0-9]* s: ' "$log" | tail -n 60 | sed 's/^/    /'; } >>"$tonight/summary.md"
done
echo "Reports are in $OUT/latest"
((finished)) || fail "no backend ran"

nights=("$OUT"/nights/[0-9][0-9][0-9][0-9]-??-??T??????Z-????)
for ((at = 0; at < ${#nights[@]} - KEEP; at++)); do
    old=${nights[at]}
    [[ $old == "$tonight" ]] && continue
    rm -f "$old"/*.jsonl "$old"/*.{finished,fuzzed} "$old"/{report.html,junit.xml,summary.md,support.md}
    rmdir "$old" 2>/dev/null
done
exit "$worst"
