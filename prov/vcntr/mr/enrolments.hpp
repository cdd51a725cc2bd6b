// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/mr/extent.hpp"

#include <vector>

namespace vcntr {

/// Records which memory is known to be enrolled with userfaultfd, and rations further enrolments.
///
/// An enrolment has two costs. It reads /proc/self/maps, which takes time for each mapping of the
/// process. And it can leave seams: memory that is later mapped beside an enrolled mapping, or in
/// a hole of it, does not merge with it, and once touched it never will. So enrolments are paid for
/// with credit, which only buffers that go uncached earn, and their price grows exponentially with
/// the seams. That keeps the cost for each buffer constant, and the seams to about a hundred.
///
/// Only the constructor calls malloc.
class Enrolments {
public:
    Enrolments();

    bool covers(Extent buffer) const;

    /// Credits a buffer that is not covered. True if an enrolment for it is now paid for.
    bool afford(Extent buffer);
    void charge(size_t lines_read) { credit_ -= static_cast<int64_t>(lines_read); }

    void add(Extent mappings);
    /// False if so many holes have been made that all memory should be withdrawn.
    [[nodiscard]] bool remove(Extent unmapped);
    /// All memory is withdrawn. Its seams remain.
    void clear();

private:
    struct Piece {
        Extent extent;
        bool has_seam; ///< it came to be beside another piece, or by a hole
    };

    size_t seams() const;
    bool cut(Extent gone);

    std::vector<Piece> pieces_; ///< none overlaps another
    size_t withdrawn_seams_ = 0;
    size_t holes_ = 0; ///< since the last enrolment
    int64_t credit_;   ///< in lines of /proc/self/maps
};

} // namespace vcntr
