# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# After median.awk: turns lines of "hand|schedule|mpi BYTES MICROSECONDS" and "start STEPS
# MICROSECONDS" into a table of medians. The nth line of a kind and size is of the nth round.

!(($1, $2) in rounds) { sizes[$1, ++size_count[$1]] = $2 }

{ time[$1, $2, ++rounds[$1, $2]] = $3 }

# Of its times, or of their ratios to another kind's.
function middle(kind, size, other,    r, values) {
    for (r = 1; r <= rounds[kind, size]; r++)
        values[r] = time[kind, size, r] / (other ? time[other, size, r] : 1)
    return median(values, rounds[kind, size])
}

END {
    printf "%8s %13s %12s %6s %19s\n", "Bytes", "Schedule, us", "By hand, us", "Ratio", "MPICH over shm, us"
    for (i = 1; i <= size_count["hand"]; i++) {
        size = sizes["hand", i]
        printf "%8d %13.2f %12.2f %5.2fx %19.2f\n", size, middle("schedule", size), middle("hand", size),
            middle("schedule", size, "hand"), middle("mpi", size)
    }
    for (i = 1; i <= size_count["start"]; i++)
        printf "To start a round of %d steps takes %.3f us\n", sizes["start", i], middle("start", sizes["start", i])
}
