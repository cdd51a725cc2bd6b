// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "vcntr/transport/handle_share.hpp"

#include "vcntr/base/log.hpp"

#include <sys/socket.h>

namespace vcntr {
namespace {

/// A sockaddr_un.
struct ShareName {
    const sockaddr *get() const { return reinterpret_cast<const sockaddr *>(this); }

    sa_family_t family = AF_UNIX;
    std::array<char, 10> abstract{'\0', 'v', 'c', 'n', 't', 'r', '-', 'a', 'h'};
    uint32_t number;
    uint64_t device;
};
static_assert(std::has_unique_object_representations_v<ShareName>);

} // namespace

HandleShare::HandleShare(const Device &device)
    : limits_(device.limits()), own_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)),
      refusal_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0))
{
    if (!own_ || !refusal_)
        throw Error(errno, "cannot show the domain to its device's others: %s", fi_strerror(errno));
    // A domain needs a QP to need a handle, so no more than that many count.
    for (int number = 1; number <= limits_.max_qp && !take(own_, number);)
        ++number;
}

void HandleShare::note_refusal(size_t held)
{
    if (held < static_cast<size_t>(limits_.max_ah) && take(refusal_, kRefusal))
        inform(FI_LOG_DOMAIN, "the device is out of address handles, so its domains share them");
}

size_t HandleShare::size() const
{
    if (!is_shared())
        return limits_.max_ah;
    size_t domains = 0;
    for (int number = 1; number <= limits_.max_qp; ++number)
        domains += is_taken(number) ? 1 : 0;
    return limits_.max_ah / std::max<size_t>(domains, 1);
}

bool HandleShare::take(const util::Fd &socket, uint32_t number) const
{
    const ShareName name{.number = number, .device = limits_.node_guid};
    return bind(socket.get(), name.get(), sizeof(name)) == 0;
}

/// A socket that has itself been connected lets no other connect.
bool HandleShare::is_taken(uint32_t number) const
{
    const ShareName name{.number = number, .device = limits_.node_guid};
    return connect(own_.get(), name.get(), sizeof(name)) == 0 || errno == EPERM;
}

} // namespace vcntr
