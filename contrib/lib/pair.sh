# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# Runs a server and a client that meet on a TCP port of the loopback interface.

pair_timeout=120
# The client's last argument, unless this is empty.
pair_host=127.0.0.1

# Prints a port that no socket uses, from below the range that the kernel gives to clients.
free_port() {
    local port
    while port=$((10000 + RANDOM % 20000)) && [[ -n $(ss -Htan "sport = :$port") ]]; do :; done
    echo "$port"
}

# await_listener PID PORT: fails if the process ends first.
await_listener() {
    until [[ -n $(ss -Htln "sport = :$2") ]]; do
        kill -0 "$1" 2>/dev/null || return 1
        sleep 0.02
    done
}

# run_pair SERVER_OPTIONS CLIENT_OPTIONS CMD...: runs CMD twice, with each side's options, in which
# PORT stands for the port. Prints both sides' output, and succeeds if both sides do.
run_pair() (
    port=$(free_port)
    read -ra server_options <<<"${1//PORT/$port}"
    read -ra client_options <<<"${2//PORT/$port}"
    shift 2

    server_log=$(mktemp)
    timeout --verbose --kill-after=5 "$pair_timeout" "$@" "${server_options[@]}" \
        >"$server_log" 2>&1 &
    server=$!
    trap '[[ -z $server ]] || kill "$server" 2>/dev/null; rm -f "$server_log"' EXIT

    status=1
    if await_listener "$server" "$port"; then
        limited "$pair_timeout" "$@" "${client_options[@]}" ${pair_host:+"$pair_host"} 2>&1 |
            sed 's/^/client: /'
        status=${PIPESTATUS[0]}
    fi
    ((status == 0)) || kill "$server" 2>/dev/null
    wait "$server" || status=$((status ? status : $?))
    server=
    sed 's/^/server: /' "$server_log"
    exit "$status"
)
