# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# After matrix.awk: draws the ratio against the size, as an SVG in the file that `plot` names.
# Each panel is of one operation's latency or rate, and both axes are logarithmic.

function x_of(size) {
    return left + width * log(size) / log(4 * 1024 * 1024)
}

function y_of(value) {
    value = value < least ? least : value > most ? most : value
    return top + height * log(most / value) / log(most / least)
}

function draw_text(x, y, text, style) {
    printf "<text x='%d' y='%d' %s>%s</text>\n", x, y, style, text >plot
}

function draw_axes(title,    value) {
    draw_text(left, top - 8, title, "font-weight='bold'")
    for (value = least; value <= most; value *= 2) {
        printf "<path d='M%d %dh%d' stroke='%s'/>\n", left, y_of(value), width,
            value == 1 ? "black" : "#ddd" >plot
        draw_text(left - 4, y_of(value) + 4, value "x", "text-anchor='end'")
    }
    draw_text(x_of(1), top + height + 14, "1 B", "text-anchor='middle'")
    draw_text(x_of(1024), top + height + 14, "1 KiB", "text-anchor='middle'")
    draw_text(x_of(1024 * 1024), top + height + 14, "1 MiB", "text-anchor='middle'")
}

# A point is the geometric mean of the panel's rows of that size.
function draw_line(panel, profile, colour,    i, part, sizes, size_count, sum, count, points) {
    for (i = 1; i <= row_count; i++) {
        split(rows[i], part, "/")
        if (part[1] " " part[2] != panel)
            continue
        if (count[part[5]]++ == 0)
            sizes[++size_count] = part[5]
        sum[part[5]] += log(ratio[rows[i], profile])
    }
    for (i = 1; i <= size_count; i++)
        points = points sprintf(" %d,%d", x_of(sizes[i]), y_of(exp(sum[sizes[i]] / count[sizes[i]])))
    printf "<polyline points='%s' fill='none' stroke='%s' stroke-width='2'/>\n", points, colour >plot
}

END {
    width = 160; height = 180; least = 0.125; most = 8
    split("write read atomic send", operations)
    split("latency rate", measures)
    split("#0072b2 #d55e00", colours)
    printf "<svg xmlns='http://www.w3.org/2000/svg' width='860' height='510' %s>\n",
        "font-family='sans-serif' font-size='11'" >plot
    print "<rect width='100%' height='100%' fill='white'/>" >plot
    draw_text(10, 20, "vcntr's time as a multiple of shm's: lower is faster.", "")
    for (p = 1; p <= profile_count; p++)
        draw_text(640 + 50 * p, 20, profiles[p], "font-weight='bold' fill='" colours[p] "'")
    for (o = 1; o <= 4; o++) {
        for (m = 1; m <= 2; m++) {
            left = 210 * o - 160
            top = 235 * m - 175
            draw_axes(operations[o] " " measures[m])
            for (p = 1; p <= profile_count; p++)
                draw_line(operations[o] " " measures[m], profiles[p], colours[p])
        }
    }
    print "</svg>" >plot
}
