# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# After median.awk: turns lines of "vcntr|own BYTES MICROSECONDS" into a table of medians. The nth
# line of a side and size is of the nth round.

$1 == "vcntr" && !(($1, $2) in rounds) { sizes[++size_count] = $2 }

{ time[$1, $2, ++rounds[$1, $2]] = $3 }

END {
    printf "%8s %10s %13s %6s\n", "Bytes", "vcntr, us", "Open MPI, us", "Ratio"
    for (i = 1; i <= size_count; i++) {
        size = sizes[i]
        count = rounds["own", size]
        for (r = 1; r <= count; r++)
            ratios[r] = (ours[r] = time["vcntr", size, r]) / (theirs[r] = time["own", size, r])
        ratio = median(ratios, count)
        printf "%8d %10.2f %13.2f %5.2fx\n", size, median(ours, count), median(theirs, count), ratio
        logs += log(ratio)
        if (ratio > worst) {
            worst = ratio
            worst_size = size
        }
    }
    printf "Geometric mean %.2fx; worst %.2fx, at %d bytes\n", exp(logs / size_count), worst, worst_size
}
