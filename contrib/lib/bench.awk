# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# Turns lines of "PROVIDER SETTING ROW FIGURE UNIT" into a table of vcntr's best and its peer's.
# A line "round N" comes before those of each round.

# kind is "at most" or "at least" for a ratio to the peer, and "alone" for a limit on vcntr's figure.
function define(row, text, kind, limit) {
    order[++row_count] = row
    work[row] = text
    bound[row] = kind
    target[row] = limit
}

function print_row(row,    ours, theirs, ratio, goal, met) {
    ours = best[row, "vcntr"]
    theirs = best[row, "peer"]
    ratio = ours / theirs
    if (bound[row] == "alone") {
        goal = "at most " target[row] unit[row]
        met = ours <= target[row]
    } else {
        goal = bound[row] " " target[row] "x"
        met = bound[row] == "at least" ? ratio >= target[row] : ratio <= target[row]
    }
    printf columns, work[row], figure(row, "floor"), figure(row, "verbs"), figure(row, "vcntr"),
        figure(row, "peer"), sprintf("%.2fx", ratio), goal, met ? "yes" : "NO",
        sprintf("%.2fx", median_ratio(row))
}

function beats(row, one, other) {
    return bound[row] == "at least" ? one > other : one < other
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
    columns = "%-34s %11s %11s %11s %11s %7s  %-14s %-4s %s\n"
    define("latency", "8-byte write ping-pong, one way", "at most", 0.6)
    define("rate", "8-byte writes in windows of 64", "at least", 4)
    define("bandwidth", "1 MiB writes", "at least", 1.2)
    define("read", "fi_cntr_read with no traffic", "at most", 0.5)
    define("wait", "CPU while blocked in fi_cntr_wait", "alone", 1)
    define("match", "a match among 10,000, reversed", "at most", 1)
    define("tagged-latency", "fi_rdm_tagged_pingpong, 8 bytes", "at most", 0.8)
    define("tagged-rate", "fi_rdm_tagged_bw, 8 bytes", "at least", 1)
    define("tagged-bandwidth", "fi_rdm_tagged_bw, 1 MiB", "at least", 1)
    define("put", "MPI_Put and MPI_Win_flush", "at most", 0.8)
    define("busy", "a write to a process that computes", "at most", 2)
    define("named", "writes that name their counter", "at least", 0.8)
    define("triggered", "triggered ping-pong, one way", "at most", 1.2)
    define("many", "queue and fire among 100,000", "at most", 2)
    define("stats", "8-byte writes with statistics on", "at least", 0.9)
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
    printf columns, "Work", "Floor", "Verbs", "vcntr", "Peer", "Ratio", "Target", "Met", "Median"
    for (i = 1; i <= row_count; i++)
        if (order[i] in unit)
            print_row(order[i])

    print "\nBest libfabric version and setting:"
    for (i = 1; i <= row_count; i++)
        if (order[i] in unit)
            printf "  %-16s %-11s %s\n", order[i], setting[order[i], "vcntr"],
                setting[order[i], "peer"]
}
