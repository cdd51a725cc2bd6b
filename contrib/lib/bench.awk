# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# After median.awk: turns lines of "PROVIDER SETTING ROW FIGURE UNIT" into a table of vcntr's best
# and its peer's. A line "round N" comes before those of each round.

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
function median_ratio(row,    r, count, ratios) {
    for (r = 1; r <= round; r++)
        if ((row, "vcntr", r) in best)
            ratios[++count] = best[row, "vcntr", r] / best[row, "peer", r]
    return median(ratios, count)
}

function figure(row, side,    value) {
    if (!((row, side) in best))
        return ""
    value = best[row, side]
    return sprintf(value < 1 ? "%.3f %s" : "%.2f %s", value, unit[row])
}

BEGIN {
    columns = "%-34s %11s %11s %11s %11s %7s %7s\n"
    define("read", "fi_cntr_read with no traffic", "lower")
    define("readers", "4 threads read, per CPU-second", "higher")
    define("writers", "4 threads write, per CPU-second", "higher")
    define("match", "a match among 10,000, reversed", "lower")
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
