// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/naming/ends.hpp"

#include "vcntr/base/log.hpp"

namespace vcntr {

Ends::Ends(const char *node, const char *service, uint64_t flags, const fi_info *hints)
{
    const bool is_source = flags & FI_SOURCE;
    if (is_source)
        source = ServiceName::resolve(node, service, flags);
    else if (hints)
        source = source_in(*hints, FI_ENODATA);

    if (!is_source && (node || service)) {
        const ServiceName name = ServiceName::resolve(node, service, flags);
        destination = Address::read(&name);
    } else if (hints && hints->dest_addr) {
        if (hints->dest_addrlen == sizeof(Address))
            destination = Address::read(hints->dest_addr);
        if (!destination || (destination->magic != Address::kMagic &&
                             !ServiceName::read(hints->dest_addr, hints->dest_addrlen)))
            throw Error(FI_ENODATA, "dest_addr is not a vcntr address");
    }
}

ServiceName Ends::source_in(const fi_info &info, int code)
{
    const std::optional<ServiceName> name =
        info.src_addr ? ServiceName::read(info.src_addr, info.src_addrlen) : ServiceName();
    if (!name)
        throw Error(code, "src_addr is not one that fi_getinfo has given, and an endpoint cannot "
                          "take over the name of another");
    return *name;
}

} // namespace vcntr
