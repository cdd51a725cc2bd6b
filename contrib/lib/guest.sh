# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=bash
# contrib/dev guest: a qemu machine with a real kernel, the host's files and no network card.

: "${source_dir:?}" "${cache_dir:?}" "${default_build:?}" "${linux_dir:?}" "${log_dir:?}"
guest_modules=(9pnet_virtio 9p overlay veth sch_netem ib_uverbs rdma_cm rdma_ucm rdma_rxe)

# need_guest stock|patched: fetches and builds what run_guest needs.
need_guest() {
    [[ $(uname -m) == x86_64 ]] || die "the guest runs the host's programs, and needs x86-64"
    need_packages qemu-system-x86 busybox-static cpio kmod iproute2
    mkdir -p "$cache_dir"
    {
        flock 8
        if [[ $1 == stock ]]; then need_linux; else need_linux source; fi
        need_verbs
        [[ $1 == stock ]] || need_patched_rxe
    } 8>"$cache_dir/guest.lock"
}

# make_initramfs DIR stock|patched: writes DIR/initramfs.
make_initramfs() {
    local tree=$1/tree module name
    mkdir -p "$tree/bin" "$tree/modules"
    cp /bin/busybox "$tree/bin"
    cp "$source_dir/contrib/guest/init" "$tree"
    PATH=$PATH:/usr/sbin modprobe -C /dev/null -d "$linux_dir/usr" -S "${linux_release:?}" \
        --show-depends -a "${guest_modules[@]}" |
        sed -nE 's/^insmod (.*[^ ]) *$/\1/p' | awk '!seen[$0]++' |
        while read -r module; do
            name=$(basename "$module" .xz)
            xz -dc "$module" >"$tree/modules/$name"
            echo "$name"
        done >"$tree/modules/order"
    [[ $2 == stock ]] || cp "${rxe_module:?}" "$tree/modules"
    (cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0) >"$1/initramfs"
}

# guest_script stock|patched CMD...: prints the script that runs CMD in the guest.
guest_script() {
    local name
    local -x FI_PROVIDER=vcntr FI_PROVIDER_PATH=$default_build
    local -x PATH=$source_dir/contrib/guest/bin:${verbs_prefix:?}/bin:$PATH:/usr/sbin:/sbin
    local -x LD_LIBRARY_PATH=${libfabric2:?}:$verbs_prefix/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    if [[ $1 == patched ]]; then
        local -x RDMAV_DRIVERS=${rdma_core_build:?}/rxe/librxe
        LD_LIBRARY_PATH+=:$rdma_core_build/rxe
    fi
    for name in $(compgen -e); do
        case $name in
        FI_* | VCNTR_* | RDMAV_* | CRITERION_* | PATH | LD_LIBRARY_PATH | HOME | TERM | LANG)
            printf 'export %s=%q\n' "$name" "${!name}"
            ;;
        esac
    done
    # libibverbs would load the driver of every make of device in every process.
    printf 'find %q -type f ! -name rxe.driver -delete\n' "$verbs_prefix/etc/libibverbs.d"
    printf 'cd %q && exec' "$PWD"
    printf ' %q' "${@:2}"
    echo
}

# guest_share TAG DIR [OPTION]: prints the value of qemu's -virtfs option.
guest_share() {
    echo "local,mount_tag=$1,path=${2//,/,,},security_model=none,multidevs=remap${3:+,$3}"
}

# run_guest stock|patched CMD...: boots, runs CMD, and returns its status. The kernel's console goes
# to the log that is named "guest console" and the driver. $guest_timeout is a limit in seconds.
run_guest() (
    console=$(log_path "guest console $1 $BASHPID")
    dir=$(mktemp -d)
    trap '[[ -z ${qemu-} ]] || kill "$qemu" 2>/dev/null; rm -rf "$dir"' EXIT
    make_initramfs "$dir" "$1"
    mkdir "$dir/job"
    guest_script "$@" >"$dir/job/command"
    cp "$source_dir/contrib/guest/start" "$dir/job"
    realpath "$log_dir" >"$dir/job/logs"

    # One CPU, since emulating two is slower.
    options=(-accel tcg -cpu max -smp 1 -m 2048 -nodefaults -display none -nic none -no-reboot
        -kernel "$linux_dir/usr/lib/modules/$linux_release/vmlinuz.unsigned"
        -initrd "$dir/initramfs" -serial "file:$console"
        -append 'console=ttyS0 loglevel=5 panic=-1 mitigations=off cryptomgr.notests'
        -virtfs "$(guest_share host / readonly=on)" -virtfs "$(guest_share job "$dir/job")"
        -virtfs "$(guest_share logs "$log_dir")" -device virtio-serial)
    if [[ -t 0 && -t 1 ]]; then
        stty size >"$dir/job/terminal"
        options+=(-chardev 'stdio,id=terminal,signal=off' -device 'virtconsole,chardev=terminal')
    else
        [[ ! -t 0 ]] || exec </dev/null
        options+=(-chardev 'stdio,id=stdin' -device 'virtserialport,chardev=stdin,name=stdin')
        for stream in stdout stderr; do
            mkfifo "$dir/$stream"
            options+=(-chardev "file,id=$stream,path=$dir/$stream"
                -device "virtserialport,chardev=$stream,name=$stream")
        done
        # Held open here too, so that the readers end even if qemu never starts.
        cat "$dir/stdout" &
        cat "$dir/stderr" >&2 &
        exec 6>"$dir/stdout" 7>"$dir/stderr" >/dev/null
    fi

    timeout --foreground "${guest_timeout:-0}" qemu-system-x86_64 "${options[@]}" <&0 &
    qemu=$!
    wait "$qemu" || true
    qemu=
    exec 6>&- 7>&-
    wait
    if [[ ! -s $dir/job/status ]]; then
        tail -n 40 "$console" >&2
        die "the guest stopped before its command did; its console is in $console"
    fi
    exit "$(<"$dir/job/status")"
)

command_guest() {
    local driver=patched
    if [[ ${1-} == --stock ]]; then
        driver=stock
        shift
    fi
    (($# > 0)) || usage_error "guest needs a command"
    [[ $1 != -* ]] || usage_error "guest has no option '$1'"

    build default
    need_guest "$driver"
    run_guest "$driver" "$@"
}
