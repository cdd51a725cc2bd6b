// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/mr/uffd_monitor.hpp"

#include "util/thread.hpp"
#include "vcntr/base/log.hpp"
#include "vcntr/mr/maps_file.hpp"

#include <cstring>

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

namespace vcntr {
namespace {

constexpr Extent kEverything{0, UINTPTR_MAX};

/// The size and alignment of the address space that glibc reserves for a heap of a thread's arena.
constexpr uintptr_t kArenaHeap = uintptr_t{64} << 20;

size_t page_size()
{
    return sysconf(_SC_PAGESIZE);
}

uffdio_range range_of(Extent extent)
{
    return {extent.start, extent.size()};
}

/// Before Linux 5.12, a write after fork() can part a process from its pinned pages, unreported.
bool fork_keeps_pinned_pages()
{
    utsname system{};
    return uname(&system) == 0 && strverscmp(system.release, "5.12") >= 0;
}

Extent last_page_of_heap()
{
    const uintptr_t start = (reinterpret_cast<uintptr_t>(sbrk(0)) - 1) & ~(page_size() - 1);
    return {start, start + page_size()};
}

/// What /proc/self/maps says of a buffer.
struct Survey {
    Extent mappings{}; ///< all in which it lies, or else one that cannot be watched
    bool watchable = false;
    std::optional<Extent> reserve{}; ///< into which they grow, if they are an arena's heap
    size_t lines_read = 0;
};

Survey survey(Extent buffer)
{
    MapsFile maps;
    Extent whole{};
    while (!whole.contains(buffer)) {
        const auto mapping = maps.next();
        if (!mapping || mapping->extent.start >= buffer.end)
            return {.mappings = buffer, .lines_read = maps.lines_read()};
        const Extent extent = mapping->extent;
        if (!extent.overlaps(buffer))
            continue;
        if (!mapping->anonymous)
            return {.mappings = extent, .lines_read = maps.lines_read()};
        whole = {whole.end == extent.start ? whole.start : extent.start, extent.end};
    }
    const auto next = maps.next();
    const bool is_reserve = next && next->anonymous && !next->accessible &&
                            next->extent.start == whole.end && next->extent.end % kArenaHeap == 0 &&
                            next->extent.size() < kArenaHeap;
    return {whole, true, is_reserve ? std::optional(next->extent) : std::nullopt,
            maps.lines_read()};
}

} // namespace

std::shared_ptr<UffdMonitor> UffdMonitor::share()
{
    static constinit std::mutex mutex;
    static constinit std::weak_ptr<UffdMonitor> *current = nullptr;

    const std::lock_guard guard(mutex);
    try {
        if (!current)
            current = new std::weak_ptr<UffdMonitor>;
        std::shared_ptr<UffdMonitor> watch = current->lock();
        // A forked child has neither the thread nor the reports of its parent's.
        if (!watch || watch->owner_ != getpid()) {
            watch.reset(new UffdMonitor, retire);
            *current = watch;
        }
        return watch;
    } catch (const std::exception &error) {
        warn(FI_LOG_MR,
             "each transfer of over 8 KiB with no descriptor will be registered anew, since the "
             "cache needs userfaultfd: %s",
             error.what());
        return nullptr;
    }
}

UffdMonitor::UffdMonitor()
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

    void *page = mmap(nullptr, page_size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    util::checked(page == MAP_FAILED ? -1 : 0, "mmap");
    probe_.reset(page, [](void *own) { munmap(own, page_size()); });
    const bool works = enrol(probe()) && all_reported();
    // If this constructor throws, nobody is there to read that the page is unmapped.
    uffdio_range range = range_of(probe());
    ioctl(reports_.get(), UFFDIO_UNREGISTER, &range);
    if (!works)
        throw Error(FI_ENOSYS, "userfaultfd has no write protection here");
    reader_ = util::start_thread("vcntr-maps", [this] { run(); });
}

/// To close the descriptor is not enough. A forked child can hold it open, and then memory stays
/// enrolled, and whoever unmaps it waits for a reader. So the reader stays if any may be left.
void UffdMonitor::retire(UffdMonitor *watch)
{
    // In a child, the descriptors act on the parent's memory and thread.
    if (watch->owner_ != getpid())
        return;
    // A mapping can move behind a pass, which is reported, or grow during one, which is not.
    for (int quiet_passes = 0; quiet_passes < 2;) {
        const Cursor before = watch->logged();
        if (!watch->withdraw_all()) {
            warn(FI_LOG_MR, "memory stays enrolled with userfaultfd: cannot read /proc/self/maps");
            return;
        }
        while (!watch->all_reported() && errno == EAGAIN)
            sched_yield();
        quiet_passes = watch->logged() == before ? quiet_passes + 1 : 0;
    }
    watch->stop_.signal();
    watch->reader_.join();
    delete watch;
}

Extent UffdMonitor::probe() const
{
    const auto start = reinterpret_cast<uintptr_t>(probe_.get());
    return {start, start + page_size()};
}

/// In the mode of write protection, which is never applied, so that no page fault is reported.
bool UffdMonitor::enrol(Extent extent) const
{
    uffdio_register request{range_of(extent), UFFDIO_REGISTER_MODE_WP, 0};
    return ioctl(reports_.get(), UFFDIO_REGISTER, &request) == 0;
}

UffdMonitor::Outcome UffdMonitor::watch(Extent buffer)
{
    // The heap grows without a seam as long as its last page is not enrolled.
    const Extent heap_end = last_page_of_heap();
    Cursor start = 0;
    {
        const std::lock_guard guard(mutex_);
        if (enrolments_.covers(buffer))
            return {.watched = true};
        if (withdrawing_ || buffer.overlaps(heap_end) || !enrolments_.afford(buffer))
            return {};
        start = logged_;
    }

    // Other mappings are enrolled whole, since mremap() cannot move the pieces of one together.
    const Survey before = survey(buffer);
    Extent wanted = before.mappings;
    if (wanted.contains(heap_end) && buffer.end <= heap_end.start)
        wanted.end = heap_end.start;
    Survey after{.mappings = before.mappings};
    if (before.watchable && enrol(wanted)) {
        if (before.reserve)
            enrol(*before.reserve);
        // Again, since another thread may have made a hole before that, and the kernel skips holes.
        after = survey(buffer);
    }

    const std::lock_guard guard(mutex_);
    enrolments_.charge(before.lines_read + after.lines_read);
    if (!after.watchable)
        return {.unwatchable = after.mappings};
    if (log_has(after.mappings, start))
        return {};
    enrolments_.add(after.mappings);
    return {.watched = true};
}

/// False only if no userfaultfd has the anonymous mapping. The request has no effect on such
/// memory, and the kernel tells the two cases apart by how it refuses.
bool UffdMonitor::may_be_enrolled(Extent mapping) const
{
    uffdio_continue request{{mapping.start, page_size()}, UFFDIO_CONTINUE_MODE_DONTWAKE, 0};
    return ioctl(reports_.get(), UFFDIO_CONTINUE, &request) == 0 || errno != ENOENT;
}

/// It goes by the kernel's list, since enrolled mappings move and grow. False if that is unread.
bool UffdMonitor::withdraw_all()
{
    MapsFile maps;
    while (const auto mapping = maps.next()) {
        uffdio_range range = range_of(mapping->extent);
        // Older kernels would withdraw what another userfaultfd has, but none enrols that again.
        if (mapping->anonymous && may_be_enrolled(mapping->extent) && enrol(mapping->extent))
            ioctl(reports_.get(), UFFDIO_UNREGISTER, &range);
    }
    const std::lock_guard guard(mutex_);
    enrolments_.charge(maps.lines_read());
    return !maps.failed();
}

bool UffdMonitor::all_reported() const
{
    // The kernel gives EAGAIN from the start of a change until its report has been read. Only
    // after that does it look whether the page is enrolled.
    uffdio_writeprotect nothing{range_of(probe()), UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
    return ioctl(reports_.get(), UFFDIO_WRITEPROTECT, &nothing) == 0 || errno == ENOENT;
}

std::optional<Extent> UffdMonitor::next_change(Cursor &cursor)
{
    const std::lock_guard guard(mutex_);
    if (cursor == logged_)
        return std::nullopt;
    if (logged_ - cursor <= log_.size())
        return log_[cursor++ % log_.size()];
    cursor = logged_;
    return kEverything;
}

bool UffdMonitor::has_changed(Extent extent, Cursor since)
{
    const std::lock_guard guard(mutex_);
    return log_has(extent, since);
}

bool UffdMonitor::log_has(Extent extent, Cursor since) const
{
    if (logged_ - since > log_.size())
        return true;
    for (; since != logged_; ++since)
        if (log_[since % log_.size()].overlaps(extent))
            return true;
    return false;
}

UffdMonitor::Cursor UffdMonitor::logged()
{
    const std::lock_guard guard(mutex_);
    return logged_;
}

void UffdMonitor::run()
{
    std::array<pollfd, 2> fds{{{reports_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
    const auto &[reports, stop] = fds;
    for (; !(reports.revents & POLLNVAL) && !stop.revents; poll(fds.data(), fds.size(), -1)) {
        if (read_reports())
            continue;
        withdraw_all();
        const std::lock_guard guard(mutex_);
        withdrawing_ = false;
    }
}

/// False if all memory is to be withdrawn. Nothing counts as watched from then on.
bool UffdMonitor::read_reports()
{
    // The read lets the other thread go on, so nobody may look between that and the entry.
    const std::lock_guard guard(mutex_);
    uffd_msg report{};
    while (read(reports_.get(), &report, sizeof(report)) == sizeof(report)) {
        const auto &[from, to, length] = report.arg.remap;
        const Extent change = report.event == UFFD_EVENT_REMAP
                                  ? Extent{from, from + length}
                                  : Extent{report.arg.remove.start, report.arg.remove.end};
        log(change);
        // Memory whose pages are only discarded stays enrolled.
        if (report.event != UFFD_EVENT_REMOVE && !enrolments_.remove(change)) {
            log(kEverything);
            enrolments_.clear();
            withdrawing_ = true;
            return false;
        }
    }
    return true;
}

} // namespace vcntr
