# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# Turns lines of "PROVIDER SETTING ROW FIGURE UNIT" into a table of vcntr's best and its peer's.
# A line "round N" comes before those of each round.

# `better` says which way a figure improves: "lower" or "higher".
function define(row, text, better) {
    order[++row_count] = row
    work[row] = text
    is_rate[row] = better == "higher"
}

function print_row(row) {
    printf columns, work[row], figure(row, "floor"), figure(row, "verbs"), figure(row, "vcntr"),
        figure(row, "peer"), sprintf("%.2fx", best[row, "vcntr"] / best[row, "peer"]),
        sprintf("%.2fx", median_ratio(row))
}

function beats(row, one, other) {
    return is_rate[row] ? one > other : one < other
}

# Of the ratios of each round's best samples.
function median_ratio(row,    r, count, place, ratio, sorted) {
    for (r = 1; r <= round; r++) {
        if (!((row, "vcntr", r) in best))
            continue
        ratio = best[row, "vcntr", r] / best[row, "peer", r]
        for (place = ++count; place > 1 && sorted[place - 1] > ratio; place--)
            sorted[place] = sorted[place - 1]
        sorted[place] = ratio
    }
    return sorted[int((count + 1) / 2)]
}

function figure(row, side,    value) {
    if (!((row, side) in best))
        return ""
    value = best[row, side]
    return sprintf(value < 1 ? "%.3f %s" : "%.2f %s", value, unit[row])
}

BEGIN {
    columns = "%-34s %11s %11s %11s %11s %7s %7s\n"
    define("latency", "8-byte write ping-pong, one way", "lower")
    define("rate", "8-byte writes in windows of 64", "higher")
    define("bandwidth", "1 MiB writes", "higher")
    define("read", "fi_cntr_read with no traffic", "lower")
    define("wait", "CPU while blocked in fi_cntr_wait", "lower")
    define("match", "a match among 10,000, reversed", "lower")
    define("tagged-latency", "fi_rdm_tagged_pingpong, 8 bytes", "lower")
    define("tagged-rate", "fi_rdm_tagged_bw, 8 bytes", "higher")
    define("tagged-bandwidth", "fi_rdm_tagged_bw, 1 MiB", "higher")
    define("put", "MPI_Put and MPI_Win_flush", "lower")
    define("busy", "a write to a process that computes", "lower")
    define("named", "writes that name their counter", "higher")
    define("triggered", "triggered ping-pong, one way", "lower")
    define("many", "queue and fire among 100,000", "lower")
    define("stats", "8-byte writes with statistics on", "higher")
}

$1 == "round" {
    round = $2
    next
}

{ side = $1 ~ /^(vcntr|verbs|floor)$/ ? $1 : "peer" }

!(($3, side, round) in best) || beats($3, $4, best[$3, side, round]) {
    best[$3, side, round] = $4 + 0
}

!(($3, side) in best) || beats($3, $4, best[$3, side]) {
    best[$3, side] = $4 + 0
    setting[$3, side] = $1 " " $2
    unit[$3] = $5
}

END {
    printf columns, "Work", "Floor", "Verbs", "vcntr", "Peer", "Ratio", "Median"
    for (i = 1; i <= row_count; i++)
        if (order[i] in unit)
            print_row(order[i])

    print "\nBest libfabric version and setting:"
    for (i = 1; i <= row_count; i++)
        if (order[i] in unit)
            printf "  %-16s %-11s %s\n", order[i], setting[order[i], "vcntr"],
                setting[order[i], "peer"]
}
