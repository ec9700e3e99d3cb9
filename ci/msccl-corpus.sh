#!/usr/bin/env bash
# Compares `msccl check` with the verdicts of a corpus of public algorithm files. The corpus is
# not part of the project: a folder with corpus.tar.xz and verdicts.tsv, named by the argument or
# by MSCCL_CORPUS.
set -euo pipefail
cd "$(dirname "$0")/.."

corpus=${1:-${MSCCL_CORPUS:-}}
if [[ -z $corpus ]]; then
    echo "skipped: MSCCL_CORPUS names no corpus"
    exit 0
fi
table=$(realpath "$corpus/verdicts.tsv")
cclcheck=$(realpath "${CARGO_TARGET_DIR:-target}/debug/cclcheck")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar -xf "$corpus/corpus.tar.xz" -C "$work"
cd "$work/corpus"

# The table gives one fault for a file. This one has a second: rank 3, block 0 sends o[4] and o[5]
# after waiting only for o[4], and the other ranks do likewise.
also_races=generated-azure-msccl-tools/allgather_recursive_doubling-8-2-Simple.xml

check() {
    "$cclcheck" msccl check . "$@" || (($? == 1))
}

# The words of the table, sorted and each once.
words() {
    sed 's/, /\n/g' | grep -vxE 'ok|fits|-|' | sort -u | paste -sd, || true
}

findings() {
    grep -F "./$file:" "$work/$1" | sed -nE 's/^[^ ]+ (error|warning|note)\[/[/p' | sed -E '
        /^\[(not-portable|overlap|gap)\]/d
        s/^\[deadlock\].* calls above ([0-9]+) bytes deadlock;.*/deadlock above \1/
        s/^\[latent-deadlock\].* above ([0-9]+) .* to ([0-9]+) bytes that.*/deadlock above \1 bytes, beyond maxBytes=\2/
        s/^\[reduction-order\].*/ranks reduce in different orders/
        s/^\[(race|unwritten|wrong-result)\].*/race/
        s/^\[refused\].* cannot run fused steps.*/refused fused steps/
        s/^\[refused\].* needs the attribute .([a-zA-Z]+).$/refused no \1/
        s/^\[refused\].* whose .maxBytes. is 0$/refused maxBytes=0/
        s/^\[refused\].* it spells that.*/refused coll spelling/
        s/^\[refused\]/refused /'
}

compare() {
    if [[ $2 != "$3" ]]; then
        echo "$file, $1: the table has '$2', the checker '$3'"
        differences=$((differences + 1))
    fi
}

check >"$work/any"
for target in rccl azure microsoft; do
    check --target "$target" >"$work/$target"
done

files=0 differences=0
while IFS=$'\t' read -r file verdict coll ranks proto modes rccl azure microsoft notes; do
    files=$((files + 1))
    [[ $verdict == ok ]] && soundness=sound || soundness=unsound
    modes=${modes/in-place+out-of-place/out-of-place, in-place}
    compare verdict "./$file: $soundness ($coll, $ranks ranks, $proto, ${modes//-/ })" \
        "$(grep -F "./$file: " "$work/any" | tail -1)"
    expected="$(sed -E 's/^deadlock:.*calls above ([0-9]+) bytes.*/deadlock above \1/' <<<"$verdict"), $notes"
    [[ $file != "$also_races" ]] || expected+=", race"
    compare findings "$(words <<<"$expected")" "$(findings any | words)"
    for column in "rccl:$rccl" "azure:$azure" "microsoft:$microsoft"; do
        target=${column%%:*}
        compare "$target" "$(words <<<"${column#*:}")" "$(findings "$target" | sed -n 's/^refused //p' | words)"
    done
done < <(tail -n +2 "$table")

file=$table compare count "$files files" "$(tail -1 "$work/any" | cut -d: -f1)"
echo "MSCCL corpus: $files files, $differences differences from the table"
((files > 0 && differences == 0))
