# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# After median.awk: turns lines of "SIDE ROW NANOSECONDS REGISTRATIONS" into a table of ratios.
# SIDE is shm or a profile. A line "round N" comes before those of each round.

# The median over the rounds of a side's best time, or with `to_shm` of its ratio to shm's.
function typical(row, side, to_shm,    r, values) {
    for (r = 1; r <= round; r++)
        values[r] = best[row, side, r] / (to_shm ? best[row, "shm", r] : 1)
    return median(values, round)
}

function print_row(row,    p, profile) {
    printf "%-36s %10.0f", row, typical(row, "shm", 0)
    for (p = 1; p <= profile_count; p++) {
        profile = profiles[p]
        ratio[row, profile] = typical(row, profile, 1)
        log_sum[profile] += log(ratio[row, profile])
        if (!(profile in worst) || ratio[row, profile] > ratio[worst[profile], profile])
            worst[profile] = row
        printf " %7.2fx", ratio[row, profile]
    }
    printf " %14.2f\n", registrations[row]
}

BEGIN { profile_count = split("rc plain", profiles) }

$1 == "round" {
    round = $2
    next
}

!($2 in registrations) {
    rows[++row_count] = $2
    registrations[$2] = 0
}

$4 > registrations[$2] { registrations[$2] = $4 + 0 }

!(($2, $1, round) in best) || $3 < best[$2, $1, round] { best[$2, $1, round] = $3 + 0 }

END {
    printf "%-36s %10s %8s %8s %14s\n", "Row", "shm, ns", "rc", "plain", "Registrations"
    for (i = 1; i <= row_count; i++)
        print_row(rows[i])
    print ""
    for (i = 1; i <= profile_count; i++)
        printf "%-5s takes %.2fx the time of shm by the geometric mean, and %.2fx in %s\n",
            profiles[i], exp(log_sum[profiles[i]] / row_count),
            ratio[worst[profiles[i]], profiles[i]], worst[profiles[i]]
}
