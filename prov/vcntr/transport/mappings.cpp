// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/mappings.hpp"

#include "util/thread.hpp"
#include "vcntr/log.hpp"

#include <cstring>
#include <fstream>

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

namespace vcntr {
namespace {

/// Before Linux 5.12, a write after fork() can part a process from its pinned pages, unreported.
bool fork_keeps_pinned_pages()
{
    utsname system{};
    return uname(&system) == 0 && strverscmp(system.release, "5.12") >= 0;
}

MappingWatch::Mappings mappings_of(Extent extent)
{
    Extent whole{};
    std::ifstream maps("/proc/self/maps");
    for (std::string line; !whole.contains(extent) && std::getline(maps, line);) {
        char *rest = nullptr;
        const uintptr_t start = std::strtoull(line.c_str(), &rest, 16);
        const Extent mapping{start, std::strtoull(rest + 1, &rest, 16)};
        if (!mapping.overlaps(extent))
            continue;
        // The permissions, then no offset, device or inode.
        if (!std::string_view(rest).substr(4).starts_with("p 00000000 00:00 0 "))
            return {mapping, false};
        whole = {whole.end == mapping.start ? whole.start : mapping.start, mapping.end};
    }
    return {whole.contains(extent) ? whole : extent, whole.contains(extent)};
}

} // namespace

MappingWatch *MappingWatch::instance()
{
    // It lasts as long as the process. A forked child has neither its thread nor its reports.
    static constinit std::mutex mutex;
    static constinit MappingWatch *watch = nullptr;
    static constinit pid_t owner = 0;

    const std::lock_guard guard(mutex);
    if (std::exchange(owner, getpid()) == getpid())
        return watch;
    watch = nullptr;
    try {
        watch = new MappingWatch;
    } catch (const std::exception &error) {
        inform(FI_LOG_MR, "registrations will not be cached: %s", error.what());
    }
    return watch;
}

MappingWatch::MappingWatch()
    : reports_(util::checked(
          static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)),
          "userfaultfd"))
{
    if (!fork_keeps_pinned_pages())
        throw Error(FI_ENOSYS, "that needs Linux 5.12");
    uffdio_api api{};
    api.api = UFFD_API;
    api.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
    util::checked(ioctl(reports_.get(), UFFDIO_API, &api), "userfaultfd's events");

    const size_t page = sysconf(_SC_PAGESIZE);
    void *probe = mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    probe_ = {reinterpret_cast<uintptr_t>(probe), reinterpret_cast<uintptr_t>(probe) + page};
    if (probe == MAP_FAILED || !enrol(probe_) || !all_reported())
        throw Error(FI_ENOSYS, "userfaultfd has no write protection here");
    util::start_thread("vcntr-maps", [this] { run(); }).detach();
}

/// In the mode of write protection, which is never applied, so that no page fault is reported.
bool MappingWatch::enrol(Extent extent) const
{
    uffdio_register request{{extent.start, extent.end - extent.start}, UFFDIO_REGISTER_MODE_WP, 0};
    return ioctl(reports_.get(), UFFDIO_REGISTER, &request) == 0;
}

MappingWatch::Mappings MappingWatch::watch(Extent extent) const
{
    // A part of a mapping would split it, and mremap() cannot move the pieces as one.
    const Mappings before = mappings_of(extent);
    if (!before.watchable || !enrol(before.extent))
        return {before.extent, false};
    // Again, since another thread may have made a hole before that, and the kernel skips holes.
    return mappings_of(extent);
}

bool MappingWatch::all_reported() const
{
    // The kernel refuses this from the start of a change until its report has been read.
    uffdio_writeprotect nothing{{probe_.start, probe_.end - probe_.start},
                                UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
    return ioctl(reports_.get(), UFFDIO_WRITEPROTECT, &nothing) == 0;
}

MappingWatch::Changes MappingWatch::changes_since(Cursor &cursor)
{
    Changes changes;
    const std::lock_guard guard(mutex_);
    if (logged_ - cursor > log_.size()) {
        changes.list[changes.count++] = {0, UINTPTR_MAX};
        cursor = logged_;
    }
    for (; cursor != logged_; ++cursor)
        changes.list[changes.count++] = log_[cursor % log_.size()];
    return changes;
}

void MappingWatch::run()
{
    for (pollfd readable{reports_.get(), POLLIN, 0}; !(readable.revents & POLLNVAL);
         poll(&readable, 1, -1)) {
        // The read lets the other thread go on, so nobody may look between that and the entry.
        const std::lock_guard guard(mutex_);
        uffd_msg report{};
        while (read(reports_.get(), &report, sizeof(report)) == sizeof(report)) {
            const auto &[from, to, length] = report.arg.remap;
            log_[logged_++ % log_.size()] =
                report.event == UFFD_EVENT_REMAP
                    ? Extent{from, from + length}
                    : Extent{report.arg.remove.start, report.arg.remove.end};
        }
    }
}

} // namespace vcntr
