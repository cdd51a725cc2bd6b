# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# Checks of fi_vcntr_stat that need other programs. The Criterion tests have the rest.

: "${default_build:?}"
stat_tool=$default_build/fi_vcntr_stat

# succeeds_during PID CMD...: tries the command until it succeeds, or that process has gone.
succeeds_during() {
    while kill -0 "$1" 2>/dev/null; do
        sleep 0.2
        ! "${@:2}" || return 0
    done
    return 1
}

# watch_stuck_job CMD...: succeeds once the command does, while a job of two ranks is stuck.
watch_stuck_job() {
    local job status=0
    FI_VCNTR_STATS=all "$default_build/fabtests/examples/stuck" &
    job=$!
    succeeds_during "$job" "$@" || status=1
    kill "$job"
    wait "$job"
    return "$status"
}

shows_what_is_stuck() {
    "$stat_tool" processes --json | jq -e '
        any(.type == "counter" and .value == 99 and .thread_threshold == 100) and
        any(.type == "set" and .peer == "1" and .rdma_tx_bytes == 8 * 99)'
}

shows_mpi_puts() {
    "$stat_tool" processes --json | jq -e '
        any(.command == "put_flush") and any(.type == "counter" and .by_device > 1000) and
        any(.type == "set" and .peer and .tx_posted_bytes > 8000)'
}

watch_mpi_job() {
    local job status=0
    put_flush 2 vcntr FI_VCNTR_STATS=all &
    job=$!
    succeeds_during "$job" shows_mpi_puts || status=1
    wait "$job" && return "$status"
}

# On rxe0. The kernel has each QP that the tool lists.
qps_are_the_kernels() {
    local ours
    shows_what_is_stuck &&
        ours=$("$stat_tool" processes --json | jq -r '.[].qps // empty | split(",")[]' | sort) &&
        diff <(echo "$ours") <(rdma -j resource show qp link rxe0/1 |
            jq '.[] | select(.type != "GSI").lqpn' | sort)
}

# port_figures GROUP: prints "NAME COUNT" for rxe0, as the tool has them.
port_figures() {
    "$stat_tool" ports --json | jq -r --arg group "$1" '
        .[] | select(.device == "rxe0" and .group == $group) | "\(.counter) \(.count)"' | sort
}

# The port must have carried traffic, and be idle now.
ports_agree() {
    local file name value
    port_figures hw_counters | grep -E '^sent_pkts [1-9]' &&
        diff <(port_figures hw_counters) <(rdma -j statistic show link rxe0/1 |
            jq -r '.[0] | del(.ifname, .ifindex, .port) | to_entries[] | "\(.key) \(.value)"' | sort) ||
        return
    for file in /sys/class/infiniband/rxe0/ports/1/counters/*; do
        name=${file##*/}
        value=$(grep -xE '[0-9]+' "$file" 2>/dev/null) || value=null
        [[ $name != *_data || $value == null ]] || value=$((4 * value))
        echo "${name/%_data/_bytes} $value"
    done | sort | diff <(port_figures counters) -
}
