# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# After bench.awk: draws the rows that have a floor, as an SVG in the file that `plot` names.

# As a share of the peer's time, whatever the unit.
function time_of(row, value) {
    return is_rate[row] ? best[row, "peer"] / value : value / best[row, "peer"]
}

function draw_text(x, y, text, style) {
    printf "<text x='%d' y='%d' %s>%s</text>\n", x, y, style, text >plot
}

function draw_bar(row, side, name, colour, y,    width) {
    width = scale * time_of(row, best[row, side])
    printf "<rect x='%d' y='%d' width='%.1f' height='14' fill='%s'/>\n", left, y, width, colour >plot
    draw_text(left - 6, y + 11, name, "text-anchor='end'")
    draw_text(label_left, y + 11, figure(row, side), "")
}

function draw_row(row, y) {
    draw_text(10, y + 11, work[row], "font-weight='bold'")
    draw_bar(row, "floor", "floor", "#c6dbef", y)
    draw_bar(row, "verbs", "verbs", "#6baed6", y + 16)
    draw_bar(row, "vcntr", "vcntr", "#08519c", y + 32)
    draw_bar(row, "peer", "shm", "#969696", y + 48)
}

END {
    longest = 1
    for (i = 1; i <= row_count; i++) {
        if (!((order[i], "floor") in best))
            continue
        drawn[++drawn_count] = order[i]
        if (time_of(order[i], best[order[i], "vcntr"]) > longest)
            longest = time_of(order[i], best[order[i], "vcntr"])
    }
    left = 300
    label_left = 730
    scale = (label_left - left - 10) / longest
    printf "<svg xmlns='http://www.w3.org/2000/svg' width='820' height='%d' %s>\n",
        40 + 80 * drawn_count, "font-family='sans-serif' font-size='12'" >plot
    print "<rect width='100%' height='100%' fill='white'/>" >plot
    draw_text(10, 20, "Time as a share of shm's: shorter is faster.", "")
    for (i = 1; i <= drawn_count; i++)
        draw_row(drawn[i], 80 * i - 40)
    print "</svg>" >plot
}
