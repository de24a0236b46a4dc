#!/usr/bin/env bash
# Regenerate if needed, run every backend, compare with the last night, and write the reports.
# Exits 1 on any unexpected outcome and 2 if a step could not be done. Arguments go to each `run`.
#
#   BACKENDS     names, separated by spaces                  (onnxruntime)
#   CONFIG_DIR   holds BACKEND.toml, to use in place of ours (none)
#   SUITE        the suite's folder                          (tests_generated)
#   SOURCES      what to generate                            (official extended)
#   OVERRIDES    an overrides file                           (none)
#   OUT          results, reports and history                (nightly)
#   KEEP         how many nights' results to keep            (30)
set -uo pipefail
: "${BACKENDS:=onnxruntime}" "${SUITE:=tests_generated}" "${SOURCES:=official extended}" "${OUT:=nightly}" "${KEEP:=30}"

fail() { echo "error: $1" >&2; exit 2; }
[[ $KEEP =~ ^[1-9][0-9]*$ ]] || fail "KEEP must be 1 or more"
[[ -z ${CONFIG_DIR:-} || -d $CONFIG_DIR ]] || fail "$CONFIG_DIR: no such folder"

conform=(onnx-conform)
command -v onnx-conform >/dev/null || conform=(python3 "$(dirname "$0")/../bootstrap.py")

worst=0
step() {
    "${conform[@]}" "$@"
    local code=$?
    ((code == 130)) && exit 130
    ((code > 1)) && code=2
    ((code > worst)) && worst=$code
    return "$code"
}

generate=(generate --out "$SUITE")
for source in $SOURCES; do generate+=(--source "$source"); done
[[ -n ${OVERRIDES:-} ]] && generate+=(--overrides "$OVERRIDES")
step "${generate[@]}" || exit 2

mkdir -p "$OUT/nights" || exit 2
tonight=$(mktemp -d "$OUT/nights/$(date -u +%Y-%m-%dT%H%M%SZ)-XXXX") || exit 2
chmod a+rx "$tonight"
report=(report)
for backend in $BACKENDS; do
    name=${backend//[^A-Za-z0-9_.-]/_}
    run=(run "$SUITE" --backend "$backend" --results "$tonight/$name.jsonl" --retries 1)
    [[ -n ${CONFIG_DIR:-} && -f $CONFIG_DIR/$name.toml ]] && run+=(--config "$CONFIG_DIR/$name.toml")
    step "${run[@]}" "$@"
    (($? == 2)) && continue
    report+=("$tonight/$name.jsonl")
    # The last night on which this backend ran to the end.
    baseline=
    for earlier in "$OUT"/nights/*/"$name.finished"; do
        [[ -f $earlier && ( -z $baseline || ! $baseline -nt $earlier ) ]] && baseline=$earlier
    done
    [[ -n $baseline ]] && baselines+=(--baseline "${baseline%.finished}.jsonl")
    touch "$tonight/$name.finished"
done
((${#report[@]} > 1)) || fail "no backend ran"

step "${report[@]}" ${baselines[@]+"${baselines[@]}"} --history "$OUT/history.json" --scoreboard "$OUT/scoreboard" \
    --html "$tonight/report.html" --junit "$tonight/junit.xml" --markdown "$tonight/summary.md"
ln -sfn "nights/$(basename "$tonight")" "$OUT/latest"
echo "Reports are in $OUT/latest"

nights=("$OUT"/nights/[0-9][0-9][0-9][0-9]-??-??T??????Z-????)
for ((at = 0; at < ${#nights[@]} - KEEP; at++)); do
    old=${nights[at]}
    [[ $old == "$tonight" ]] && continue
    rm -f "$old"/*.jsonl "$old"/*.finished "$old"/{report.html,junit.xml,summary.md}
    rmdir "$old" 2>/dev/null
done
exit "$worst"
