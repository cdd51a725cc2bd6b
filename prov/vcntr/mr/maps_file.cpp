// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/mr/maps_file.hpp"

#include <algorithm>
#include <cstdlib>

#include <fcntl.h>

namespace vcntr {

MapsFile::MapsFile() : file_(open("/proc/self/maps", O_RDONLY | O_CLOEXEC)) {}

std::optional<MapsFile::Mapping> MapsFile::next()
{
    // All that matters of a line comes before the path, which can be of any length.
    std::array<char, 80> head{};
    size_t length = 0;
    for (bool ended = false; !ended;) {
        if (unread_.empty() && !fill())
            return std::nullopt;
        const std::string_view part = unread_.substr(0, unread_.find('\n'));
        length += part.copy(&head[length], head.size() - 1 - length);
        ended = part.size() < unread_.size();
        unread_.remove_prefix(part.size() + (ended ? 1 : 0));
    }
    ++lines_read_;

    char *rest = nullptr;
    const uintptr_t start = std::strtoull(head.data(), &rest, 16);
    const uintptr_t end = std::strtoull(rest + 1, &rest, 16);
    // The permissions, then the offset, the device and the inode.
    const std::string_view fields(rest);
    return Mapping{
        {start, end}, fields.find("p 00000000 00:00 0 ") == 4, !fields.starts_with(" ---")};
}

bool MapsFile::fill()
{
    const ssize_t size = read(file_.get(), buffer_.data(), buffer_.size());
    failed_ = size < 0;
    unread_ = {buffer_.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))};
    return size > 0;
}

} // namespace vcntr
