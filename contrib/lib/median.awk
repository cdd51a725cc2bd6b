# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only

# Sorts the first `count` values, and returns the middle one.
function median(values, count,    i, place, value) {
    for (i = 2; i <= count; i++) {
        value = values[i]
        for (place = i; place > 1 && values[place - 1] > value; place--)
            values[place] = values[place - 1]
        values[place] = value
    }
    return values[int((count + 1) / 2)]
}
