// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "util/fd.hpp"
#include "vcntr/mr/extent.hpp"

#include <array>
#include <optional>
#include <string_view>

namespace vcntr {

/// One pass over /proc/self/maps, by rising address. Unlike a stream, it never calls malloc.
class MapsFile {
public:
    struct Mapping {
        Extent extent;
        bool anonymous; ///< and private
        bool accessible;
    };

    MapsFile();

    /// Nothing at the end, or if the file cannot be read.
    std::optional<Mapping> next();

    bool failed() const { return failed_; }
    size_t lines_read() const { return lines_read_; }

private:
    bool fill();

    util::Fd file_;
    std::array<char, 512> buffer_{};
    std::string_view unread_;
    size_t lines_read_ = 0;
    bool failed_ = false;
};

} // namespace vcntr
