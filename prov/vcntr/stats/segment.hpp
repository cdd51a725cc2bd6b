// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"
#include "vcntr/stats/record.hpp"

#include <sys/mman.h>
#include <sys/stat.h>

namespace vcntr::stats {

/// Where a domain's records are for its user to read, through /proc.
///
/// It has no name that could outlive the process. It is never mapped, locked or read back, so
/// nothing that a reader does to it can reach the writer.
class Segment {
public:
    Segment() : fd_(util::checked(memfd_create(kSegmentName, MFD_CLOEXEC), "memfd_create"))
    {
        util::checked(fchmod(fd_.get(), S_IRUSR), "fchmod");
    }

    /// A reader tells a torn or failed write by its checksum.
    void write(const Records &records) const
    {
        const std::string bytes = encode(records);
        [[maybe_unused]] const ssize_t written =
            pwrite(fd_.get(), bytes.data(), std::min(bytes.size(), kMaxSegment), 0);
    }

private:
    util::Fd fd_;
};

} // namespace vcntr::stats
