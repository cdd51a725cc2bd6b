// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
// The port counters in sysfs.
#include "stat.hpp"

#include "util/setting.hpp"

#include <fstream>
#include <map>

namespace vcntr::stats {
namespace {

namespace fs = std::filesystem;

/// InfiniBand's standard counters stop at their largest value. Some have a 64-bit form as well.
uint64_t largest_value(std::string_view name)
{
    static const std::map<std::string_view, unsigned> bits{{"excessive_buffer_overrun_errors", 4},
                                                           {"local_link_integrity_errors", 4},
                                                           {"link_downed", 8},
                                                           {"link_error_recovery", 8},
                                                           {"port_rcv_constraint_errors", 8},
                                                           {"port_xmit_constraint_errors", 8},
                                                           {"VL15_dropped", 16},
                                                           {"port_rcv_errors", 16},
                                                           {"port_rcv_remote_physical_errors", 16},
                                                           {"port_rcv_switch_relay_errors", 16},
                                                           {"port_xmit_discards", 16},
                                                           {"symbol_error", 16},
                                                           {"port_rcv_data", 32},
                                                           {"port_rcv_packets", 32},
                                                           {"port_xmit_data", 32},
                                                           {"port_xmit_packets", 32},
                                                           {"port_xmit_wait", 32}};
    const auto found = bits.find(name);
    return found != bits.end() ? (uint64_t{1} << found->second) - 1 : UINT64_MAX;
}

Record describe(Record record, const fs::path &file, bool standard)
{
    constexpr uint64_t kWord = 4;
    std::string name = file.filename();
    std::optional<uint64_t> value =
        util::number_in(util::normalised(first_line(file).value_or("")), 0, UINT64_MAX);
    bool saturated = value == UINT64_MAX || (standard && value == largest_value(name));
    if (standard && (name == "port_xmit_data" || name == "port_rcv_data")) {
        name.replace(name.rfind("data"), name.npos, "bytes");
        saturated |= value > UINT64_MAX / kWord;
        if (value)
            value = std::min(*value, UINT64_MAX / kWord) * kWord;
    }
    return record.label("counter", name)
        .total("count", value)
        .note("state", !value      ? "unreadable"
                       : saturated ? "saturated"
                                   : "");
}

} // namespace

std::vector<fs::path> list(const fs::path &folder)
{
    std::vector<fs::path> paths;
    std::error_code error;
    for (fs::directory_iterator next(folder, error); !error && next != end(next);
         next.increment(error))
        paths.push_back(next->path());
    // Numbers, such as those of processes, go by their value.
    std::ranges::sort(paths, {}, [](const fs::path &path) {
        return std::pair(util::number_in(path.filename().native(), 0, UINT64_MAX), path);
    });
    return paths;
}

std::optional<std::string> first_line(const fs::path &file)
{
    std::ifstream stream(file);
    std::string line;
    return std::getline(stream, line) ? std::optional(line) : std::nullopt;
}

void add_ports(Records &records)
{
    // libibverbs has this variable too.
    const char *root = std::getenv("SYSFS_PATH");
    for (const fs::path &device :
         list(fs::path(root && *root ? root : "/sys") / "class/infiniband"))
        for (const fs::path &port : list(device / "ports"))
            for (const std::string group : {"counters", "hw_counters"})
                for (const fs::path &file : list(port / group))
                    if (file.filename() != "lifespan") // a setting
                        records.push_back(describe(Record{"port"}
                                                       .label("device", device.filename())
                                                       .label("port", port.filename())
                                                       .label("group", group),
                                                   file, group == "counters"));
}

} // namespace vcntr::stats
