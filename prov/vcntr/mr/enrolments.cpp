// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/mr/enrolments.hpp"

#include <algorithm>

namespace vcntr {
namespace {

/// As many as a cache has entries.
constexpr size_t kMaxPieces = 1024;
/// An allocator that replaces the blocks of an enrolled mapping would split it at each of them.
constexpr size_t kMaxHoles = 16;

/// Enough for the first fifty enrolments of a usual process, and some 10 ms of reading.
constexpr int64_t kFirstCredit = 32768;
/// A buffer earns a small part of the time that its registration takes on a NIC.
constexpr int64_t kCreditPerBuffer = 8;
constexpr size_t kBytesPerCredit = 16384;

constexpr size_t kSeamsPerDoubling = 4;
constexpr size_t kMaxDoublings = 60;

} // namespace

Enrolments::Enrolments() : credit_(kFirstCredit)
{
    pieces_.reserve(kMaxPieces);
}

bool Enrolments::covers(Extent buffer) const
{
    size_t covered = 0;
    for (const Piece &piece : pieces_)
        if (piece.extent.overlaps(buffer))
            covered +=
                std::min(piece.extent.end, buffer.end) - std::max(piece.extent.start, buffer.start);
    return covered > 0 && covered == buffer.size();
}

bool Enrolments::afford(Extent buffer)
{
    if (pieces_.size() == kMaxPieces)
        return false;
    credit_ += kCreditPerBuffer + static_cast<int64_t>(buffer.size() / kBytesPerCredit);
    const int64_t price = int64_t{1} << std::min(seams() / kSeamsPerDoubling, kMaxDoublings);
    if (credit_ < price)
        return false;
    credit_ -= price;
    return true;
}

void Enrolments::add(Extent mappings)
{
    if (covers(mappings) || !cut(mappings) || pieces_.size() == kMaxPieces)
        return;
    const bool has_seam = std::ranges::any_of(
        pieces_, [&](const Piece &piece) { return piece.extent.adjoins(mappings); });
    pieces_.push_back({mappings, has_seam});
    holes_ = 0;
}

bool Enrolments::remove(Extent unmapped)
{
    return cut(unmapped) && holes_ < kMaxHoles;
}

void Enrolments::clear()
{
    withdrawn_seams_ = seams();
    pieces_.clear();
    holes_ = 0;
}

size_t Enrolments::seams() const
{
    return withdrawn_seams_ + std::ranges::count_if(pieces_, &Piece::has_seam);
}

/// False if there is no room for what lies beyond a hole, which is then forgotten.
bool Enrolments::cut(Extent gone)
{
    std::erase_if(pieces_, [&](const Piece &piece) { return gone.contains(piece.extent); });
    Extent beyond{};
    for (Piece &piece : pieces_) {
        Extent &extent = piece.extent;
        if (!extent.overlaps(gone))
            continue;
        if (extent.start < gone.start && gone.end < extent.end)
            beyond = {gone.end, extent.end};
        extent = extent.start < gone.start ? Extent{extent.start, gone.start}
                                           : Extent{gone.end, extent.end};
    }
    if (beyond.size() == 0)
        return true;
    if (pieces_.size() == kMaxPieces)
        return false;
    pieces_.push_back({beyond, true});
    ++holes_;
    return true;
}

} // namespace vcntr
