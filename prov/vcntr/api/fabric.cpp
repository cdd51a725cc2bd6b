// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/api/fabric.hpp"

#include "vcntr/api/cntr.hpp"
#include "vcntr/api/cq.hpp"
#include "vcntr/api/eq.hpp"
#include "vcntr/base/roomy_stack.hpp"

namespace vcntr::api {

Fabric::Fabric(void *context) : Object(context)
{
    static constinit auto table = make_table<fi_ops_fabric>([](fi_ops_fabric &entry) {
        entry.domain = Thunk<&Fabric::open_domain>::call;
        entry.domain2 = Thunk<&Fabric::open_domain_with>::call;
        entry.eq_open = Thunk<&Fabric::open_eq>::call;
        entry.trywait = Thunk<&Fabric::try_wait>::call;
        entry.passive_ep = unsupported;
        entry.wait_open = unsupported;
    });
    ops = &table;
}

int Fabric::open_domain(fi_info *info, fid_domain **domain, void *context)
{
    on_roomy_stack([&] { open<Domain>(domain, *this, given(info, "info"), context); });
    return 0;
}

int Fabric::open_domain_with(fi_info *info, fid_domain **domain, uint64_t flags, void *context)
{
    require_flags(flags, 0, "a domain");
    return open_domain(info, domain, context);
}

int Fabric::open_eq(fi_eq_attr *attr, fid_eq **eq, void *context)
{
    return open<Eq>(eq, *this, given(attr, "attr"), context);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a table entry
int Fabric::try_wait(struct fid **fids, int count)
{
    if (count < 0 || (count > 0 && !fids))
        throw Error(FI_EINVAL, "fi_trywait has no list of objects");
    // All of them, so that each descriptor is quiet whatever the result.
    int result = 0;
    for (struct fid *handle : std::span(fids, count)) {
        if (Cntr *counter = Cntr::of(handle))
            result = std::min(result, counter->try_wait());
        else if (Cq *cq = Cq::of(handle))
            result = std::min(result, cq->try_wait());
        else if (Eq *eq = Eq::of(handle))
            result = std::min(result, eq->try_wait());
        else
            throw Error(FI_EINVAL, "fi_trywait takes only vcntr's counters, CQs and EQs");
    }
    return result;
}

} // namespace vcntr::api
