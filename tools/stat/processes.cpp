// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The segments that running processes hold open.
#include "stat.hpp"

#include "util/clock.hpp"
#include "util/fd.hpp"
#include "util/setting.hpp"

#include <fstream>
#include <set>
#include <thread>

#include <fcntl.h>
#include <sys/stat.h>

namespace vcntr::stats {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

bool is_segment(const fs::path &descriptor)
{
    std::error_code gone;
    return fs::read_symlink(descriptor, gone) ==
           std::string("/memfd:").append(kSegmentName).append(" (deleted)");
}

/// Root could look into any process, but that is not this tool's business.
bool is_own(const fs::path &path)
{
    struct stat file {};
    return stat(path.c_str(), &file) == 0 && file.st_uid == geteuid();
}

/// It copies, as a mapping would fault if the file shrank. A copy that a write has torn is retried.
std::optional<Records> read_segment(const util::Fd &segment)
{
    constexpr int kTries = 5;
    for (int tries = 0; tries < kTries; ++tries, std::this_thread::sleep_for(2ms)) {
        struct stat file {};
        fstat(segment.get(), &file);
        std::string bytes(std::min<size_t>(file.st_size, kMaxSegment), '\0');
        bytes.resize(std::max<ssize_t>(pread(segment.get(), bytes.data(), bytes.size(), 0), 0));
        if (std::optional<Records> records = decode(bytes))
            return records;
    }
    return std::nullopt;
}

/// The number that a process has for itself, which differs in a container.
std::optional<uint64_t> inner_pid(const fs::path &process)
{
    std::string pid = process.filename();
    std::ifstream status(process / "status");
    for (std::string line; std::getline(status, line);)
        if (line.starts_with("NSpid:"))
            pid = line.substr(line.find_last_of(":\t ") + 1);
    return util::number_in(pid, 0, UINT64_MAX);
}

/// A child of fork() holds its parent's too, and can outlive them. Takes the writer off the head.
bool is_inherited(Records &records, const fs::path &process)
{
    const Field *writer = records.empty() ? nullptr : records.front().find("writer");
    if (!writer)
        return false;
    const bool inherited = writer->number != inner_pid(process);
    std::erase_if(records.front().fields, [](const Field &one) { return one.name == "writer"; });
    return inherited;
}

bool is_sound(const Records &records)
{
    const auto is_inner = [](const Record &record) {
        return (record.type == "counter" || record.type == "endpoint" || record.type == "set") &&
               !record.find("domain") && !record.find("pid");
    };
    if (records.empty() || !std::all_of(records.begin() + 1, records.end(), is_inner))
        return false;
    const Record &head = records.front();
    const Field *number = head.find("domain");
    const Field *time = head.find("time_ns");
    return head.type == "domain" && head.fields.size() == 3 && head.find("device") && number &&
           number->role == Field::Role::label && time && time->number;
}

void add_segment(Records &all, const fs::path &process, const fs::path &descriptor,
                 std::optional<Records> records)
{
    if (records && is_inherited(*records, process))
        return;
    const Field pid{Field::Role::label, "pid", process.filename()};
    const std::string command = first_line(process / "comm").value_or("");
    if (!records || !is_sound(*records)) {
        all.push_back(Record{"domain", {pid}}
                          .label("fd", descriptor.filename())
                          .note("command", command)
                          .note("problem", "its statistics are corrupt, or of another version"));
        return;
    }

    Record &head = records->front();
    const Field domain = *head.find("domain");
    const auto age =
        util::Clock::now().time_since_epoch() -
        std::chrono::nanoseconds(std::min<uint64_t>(*head.find("time_ns")->number, INT64_MAX));
    head.note("command", command).level("age_ms", std::max<int64_t>(age / 1ms, 0));
    for (Record &record : *records) {
        if (&record != &head)
            record.fields.insert(record.fields.begin(), domain);
        record.fields.insert(record.fields.begin(), pid);
    }
    std::ranges::move(*records, std::back_inserter(all));
}

} // namespace

void add_processes(Records &records, std::optional<uint64_t> pid)
{
    for (const fs::path &process : list("/proc")) {
        if (!util::number_in(process.filename().native(), pid.value_or(1),
                             pid.value_or(UINT64_MAX)) ||
            !is_own(process))
            continue;
        std::set<ino_t> seen;
        for (const fs::path &descriptor : list(process / "fd")) {
            if (!is_segment(descriptor))
                continue;
            // The number may be another file's by now, which only to open could disturb.
            const util::Fd handle(open(descriptor.c_str(), O_PATH | O_CLOEXEC));
            const fs::path held = "/proc/self/fd/" + std::to_string(handle.get());
            if (!handle || !is_segment(held) || !is_own(held))
                continue;
            const util::Fd segment(open(held.c_str(), O_RDONLY | O_CLOEXEC));
            struct stat file {};
            if (fstat(segment.get(), &file) == 0 && file.st_size > 0 &&
                seen.insert(file.st_ino).second)
                add_segment(records, process, descriptor, read_segment(segment));
        }
    }
}

} // namespace vcntr::stats
