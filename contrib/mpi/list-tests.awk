# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# Reads the testlist.in files and dtp-test-config.txt of MPICH's tests. Prints a line for each test:
# FOLDER/PROGRAM RANKS, then upstream's options, such as arg=, env=, timeLimit= and mem=.

/^(#|$)/ { next }

FILENAME ~ /testlist\.in$/ {
    depth = split(FILENAME, path, "/")
    sub(/^@largetest@/, "")
    print path[depth - 1] "/" $0
    next
}

# Upstream runs each program of random datatypes dozens of times, for hours in all. Here each runs
# with many short layouts and with a few long ones.
/^(pt2pt|rma|coll)\// {
    split($0, field, ":")
    if (!seen[field[1]]++) {
        datatype_test(field[1], field[5], 17, 16)
        datatype_test(field[1], field[5], 65530, 2)
    }
}

function datatype_test(program, ranks, count, layouts,    counts) {
    counts = program ~ /^pt2pt/ ? "arg=-sendcnt=" count " arg=-recvcnt=" count : "arg=-count=" count
    print program, ranks, "arg=-type=MPI_INT", counts, "arg=-seed=" ++seed, "arg=-testsize=" layouts
}
