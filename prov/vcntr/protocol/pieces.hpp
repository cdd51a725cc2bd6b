// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/iface.hpp"

#include <functional>

namespace vcntr {

/// Work requests for one transfer that are under way together.
class Pieces final : Work::Handler {
public:
    /// It gets the first error, if there is one, and may destroy the object.
    using Done = std::function<void(Outcome)>;

    explicit Pieces(Done done) : done_(std::move(done)) {}

    bool full() const { return count_ == list_.size(); }
    /// Takes a copy of that work request.
    void add(const Work &work);
    /// Posts those, as one chain. It is empty again when they are done.
    void post(Lane &lane);

private:
    void completed(Work &work, Outcome outcome) override;

    Done done_;
    std::array<Work, 2 * Work::kMaxSges> list_;
    size_t count_ = 0;
    size_t left_ = 0;
    Outcome outcome_;
};

} // namespace vcntr
