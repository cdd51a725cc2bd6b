// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/device/device.hpp"

#include <algorithm>

namespace vcntr {

/// A device's completion counter, extended to 64 bits. It is never set or added to.
class Source {
public:
    explicit Source(const Device &device)
        : counter_(device.create_counter()), verbs_(device.verbs()), max_(device.counter_max())
    {
        verbs_.read_comp_cntr(counter_.get(), &raw_);
    }

    ibv_comp_cntr *handle() const { return counter_.get(); }

    /// The count since creation. A narrow counter must be sampled at least once per wrap.
    uint64_t sample()
    {
        uint64_t raw = raw_;
        verbs_.read_comp_cntr(counter_.get(), &raw);
        total_ += raw >= raw_ ? raw - raw_ : max_ - raw_ + raw + 1;
        raw_ = raw;
        return total_;
    }

    /// Has the device signal the eventfd once it has counted `more` since the last sample. Returns
    /// false if it cannot.
    bool notify_after(uint64_t more, int eventfd) const
    {
        // A count that can wrap can pass a threshold unseen.
        return verbs_.req_notify_comp_cntr && max_ == UINT64_MAX &&
               verbs_.req_notify_comp_cntr(counter_.get(), raw_ + std::min(more, max_ - raw_),
                                           eventfd) == 0;
    }

private:
    Owned<ibv_comp_cntr> counter_;
    const Verbs &verbs_;
    uint64_t max_;
    uint64_t raw_ = 0;
    uint64_t total_ = 0;
};

} // namespace vcntr
