// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/domain.hpp"
#include "vcntr/counter/counter.hpp"

namespace vcntr::api {

class Cntr final : public Object<Cntr, fid_cntr, FI_CLASS_CNTR, FI_LOG_CNTR> {
public:
    Cntr(Domain &domain, const fi_cntr_attr &attr, void *context);

    const Domain &domain() const { return *domain_; }
    Counter &counter() { return *counter_; }

    int control(int command, void *argument);
    int try_wait();
    int query(fi_vcntr_cntr_info *info);

private:
    uint64_t read();
    uint64_t read_by_mutex();
    uint64_t read_errors();
    template <void (Counter::*Change)(uint64_t)>
    int update(uint64_t value);
    int wait(uint64_t threshold, int timeout);

    Use<Domain> domain_;
    Engine &engine_;
    UnderLock<Counter> counter_;
};

} // namespace vcntr::api
