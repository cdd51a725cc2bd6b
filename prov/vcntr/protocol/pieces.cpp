// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/protocol/pieces.hpp"

namespace vcntr {

void Pieces::add(const Work &work)
{
    Work &piece = list_[count_++] = work;
    piece.handler = this;
    piece.signalled = piece.more = true;
    piece.has_immediate = piece.solicited = false;
}

void Pieces::post(Lane &lane)
{
    list_[count_ - 1].more = false;
    // Each can complete at once, and the last to do so can end this object.
    left_ = count_ + 1;
    for (Work &piece : std::span(list_).first(count_))
        if (outcome_.error == 0)
            lane.post(piece);
        else
            --left_;
    completed(list_[0], {});
}

void Pieces::completed(Work & /*work*/, Outcome outcome)
{
    if (outcome_.error == 0)
        outcome_ = outcome;
    if (--left_ > 0)
        return;
    count_ = 0;
    Done{done_}(outcome_);
}

} // namespace vcntr
